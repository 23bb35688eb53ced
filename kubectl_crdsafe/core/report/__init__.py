"""Plans and outcomes as text, JSON and Markdown. Nothing here reads a cluster or prints."""
