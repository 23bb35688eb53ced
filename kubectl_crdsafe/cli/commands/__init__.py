"""The commands, by subject. Each checks its flags, and hands over to a feature."""
