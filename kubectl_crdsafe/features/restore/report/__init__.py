"""Pure: text, JSON and Markdown."""
