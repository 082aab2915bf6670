"""Trains and evaluates the forest that tells a flood of requests from a crowd."""
