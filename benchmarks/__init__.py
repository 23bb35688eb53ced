"""`make bench`: whole processes, in turn with their baselines, on a real control plane."""
