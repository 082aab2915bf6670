"""Decides whether users are reporting trouble."""
