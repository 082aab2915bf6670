"""Flow exports, live and stored."""
