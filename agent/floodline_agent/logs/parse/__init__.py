"""Takes a line apart: its time, host, program and template."""
