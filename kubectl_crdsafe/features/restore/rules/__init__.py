"""Pure: each rule beside the function that applies it."""
