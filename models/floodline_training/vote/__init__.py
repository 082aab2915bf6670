"""Measures the vote on lab runs that recorded packets and logs together."""
