"""Wires the parts together, to run live or on files."""
