"""How things stand now, and why."""
