"""The only code that reaches a cluster or starts a program. It also keeps the backups on disk."""
