"""Turns packets into windows, candidates and features."""
