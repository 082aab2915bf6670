"""Seeded faults that overlap, on a real collector and its agents' uplinks, and the checks that must hold after them."""
