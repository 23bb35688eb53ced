"""Pure: a plan or an outcome becomes text, JSON or Markdown."""
