"""The data that this folder passes on."""
