"""Traffic history, and who sent an attack."""
