"""Training and evaluation of the report filter."""
