"""One folder for each job. None imports another."""
