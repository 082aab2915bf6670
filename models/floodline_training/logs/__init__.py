"""Training and evaluation of the log classifier."""
