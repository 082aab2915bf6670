"""Finds the topics that are new against the week before."""
