"""CEL as Kubernetes has it, on the C++ runtime of the CEL project."""
