"""Pure: from what was read to findings and steps."""
