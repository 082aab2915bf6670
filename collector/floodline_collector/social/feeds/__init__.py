"""Live sources of posts. None connects unless it is configured."""
