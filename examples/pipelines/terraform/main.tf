# Checks and applies the CRDs that `kubectl crdsafe export CHART --output-dir crds` wrote.
# Terraform does not own them, so no destroy or replacement can delete them and their objects.

variable "context" {
  type = string
}

locals {
  crds = "${path.module}/crds"
}

resource "terraform_data" "crds" {
  triggers_replace = [var.context, [for file in fileset(local.crds, "*.yaml") : filesha256("${local.crds}/${file}")]]

  provisioner "local-exec" {
    command     = "kubectl crdsafe apply -f \"$CRDS\" --context \"$CONTEXT\" --yes"
    environment = { CRDS = local.crds, CONTEXT = var.context }
  }
}
