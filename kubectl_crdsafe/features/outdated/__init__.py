"""`outdated`: which releases are behind their charts, how far each can safely go, and what the rest takes."""
