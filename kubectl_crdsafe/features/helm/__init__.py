"""`helm crdsafe upgrade`, `install`, `rollback` and `uninstall`, their undo, and `repair`."""
