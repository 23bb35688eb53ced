"""The kubectl plugin: commands, shared options, prompts and exit codes."""
