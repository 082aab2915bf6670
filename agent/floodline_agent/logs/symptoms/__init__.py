"""Decides which lines and counters are symptoms, and which of those last."""
