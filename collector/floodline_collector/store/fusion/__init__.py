"""What fusion has yet to do."""
