"""The shipped models and their loader."""
