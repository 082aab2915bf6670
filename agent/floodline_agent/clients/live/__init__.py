"""What only a live capture needs."""
