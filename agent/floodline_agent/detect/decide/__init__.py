"""Turns features into verdicts."""
