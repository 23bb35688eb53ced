# The CRD stage of one Helm release: it checks the chart's CRDs against the objects, backs up, and applies them.
# Give it what you give the helm_release, and have that depend on it:
#
#   module "shop_crds" {
#     source        = "./modules/crdsafe"
#     context       = "prod"
#     name          = "shop"
#     namespace     = "shop"
#     repository    = "https://charts.example.com"
#     chart         = "shop"
#     chart_version = local.shop_version
#     values        = local.shop_values
#   }
#
#   resource "helm_release" "shop" {
#     ...
#     depends_on = [module.shop_crds]
#   }

terraform {
  required_version = ">= 1.4"
}

locals {
  from_url = can(regex("^https?://", var.repository))
  arguments = concat(
    [local.from_url || var.repository == "" ? var.chart : "${trimsuffix(var.repository, "/")}/${var.chart}"],
    ["--release=${var.name}", "--namespace=${var.namespace}", "--context=${var.context}"],
    local.from_url ? ["--repo=${var.repository}"] : [],
    var.chart_version == "" ? [] : ["--version=${var.chart_version}"],
    var.kubeconfig == "" ? [] : ["--kubeconfig=${pathexpand(var.kubeconfig)}"],
    [for each in var.set : "--${each.type == "auto" ? "set" : "set-${each.type}"}=${each.name}=${each.value}"],
    var.flags,
  )
  # A chart on disk can change without a new version.
  chart_files = try([filesha256(var.chart)], [for name in fileset(var.chart, "**") : filesha256("${var.chart}/${name}")], [])
  # Terraform hides all that a provisioner prints if it is given a sensitive value. A report holds no values.
  values = nonsensitive(sensitive([for text in var.values : nonsensitive(sensitive(text))]))
}

resource "terraform_data" "crds" {
  triggers_replace = [local.arguments, sha256(jsonencode([local.values, local.chart_files]))]

  provisioner "local-exec" {
    interpreter = concat(["sh", "${path.module}/apply.sh"], local.arguments)
    command     = "--yes"
    environment = { for index, text in local.values : "CRDSAFE_VALUES_${index}" => text }
  }
}
