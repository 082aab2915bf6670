"""Reads posts from the files that people export."""
