"""Labelled traffic, recorded from real programs on isolated test hosts."""
