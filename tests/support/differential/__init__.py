"""The engine's predictions against a real API server."""
