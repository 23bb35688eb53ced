"""One file per verb: gather, plan, show, confirm, execute."""
