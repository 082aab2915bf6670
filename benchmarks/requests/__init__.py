"""The requests witness, on real servers and real logs."""
