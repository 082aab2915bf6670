"""Whether the traffic history is right, and what it costs."""
