"""Access-log lines of any format, as columns."""
