"""Tomorrow's outlook for each service."""
