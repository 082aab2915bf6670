"""What the forests see of a candidate."""
