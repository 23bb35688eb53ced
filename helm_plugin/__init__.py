"""The Helm plugin: turns Helm's arguments and environment into calls on the core."""
