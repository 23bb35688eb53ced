variable "context" {
  description = "The kubeconfig context of the cluster that the Helm provider uses."
  type        = string
}

variable "kubeconfig" {
  description = "The kubeconfig file, if not kubectl's own."
  type        = string
  default     = ""
}

variable "name" {
  description = "The release's name."
  type        = string
}

variable "namespace" {
  description = "The release's namespace."
  type        = string
}

variable "repository" {
  description = "As for helm_release: an HTTP or OCI address, or a repository's name."
  type        = string
  default     = ""
}

variable "chart" {
  description = "As for helm_release: a name, a path or an address."
  type        = string
}

variable "chart_version" {
  description = "An exact version, so that the stage and the release get the same chart."
  type        = string
  default     = ""
}

variable "values" {
  description = "As for helm_release. Secrets go here and not in set, since these are never printed."
  type        = list(string)
  default     = []
}

variable "set" {
  description = "As for helm_release."
  type        = list(object({ name = string, value = string, type = optional(string, "auto") }))
  default     = []
}

variable "flags" {
  description = "More flags for kubectl crdsafe apply, such as --policy=FILE or --backup-dir=DIR."
  type        = list(string)
  default     = []
}
