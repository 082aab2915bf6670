"""Simulated scenes that only training plays, for what the lab's own reach too seldom."""
