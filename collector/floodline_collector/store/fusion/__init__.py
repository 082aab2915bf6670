"""What fusion has yet to do, and where it finds its evidence."""
