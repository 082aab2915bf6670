"""What it costs to read logs."""
