"""Trains the reader, which tells whether a post is unhappy about using the service, in whatever words."""
