"""Decides whether users are complaining."""
