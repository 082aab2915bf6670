"""Counts traffic by link, prefix and address for the history, and by sender during an attack."""
