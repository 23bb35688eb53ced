"""The kubectl plugin: commands, shared options, prompts and exit codes. The Helm plugin builds on it.

`--help` and completion load every command, so whatever is slow to import is imported where it is used.
"""
