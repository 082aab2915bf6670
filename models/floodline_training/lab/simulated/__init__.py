"""Simulated traffic, written straight to columns and files: what real programs in namespaces cannot make."""
