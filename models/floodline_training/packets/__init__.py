"""Training and evaluation of the two forests."""
