"""The core that both plugins share."""

__version__ = "0.1.0"
