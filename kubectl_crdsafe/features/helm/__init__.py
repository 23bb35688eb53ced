"""`helm crdsafe upgrade`, `install`, `rollback` and `uninstall`."""
