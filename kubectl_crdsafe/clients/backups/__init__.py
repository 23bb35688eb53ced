"""Backups on disk. The format, which every later release must open, is described in docs/backups.md."""
