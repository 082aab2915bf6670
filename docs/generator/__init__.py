"""Writes docs/reference from the code. `make reference` runs it, and a test fails when the result differs."""
