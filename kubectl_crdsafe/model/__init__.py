"""The data that the layers pass to each other, and the errors they raise."""
