"""The log witness: says whether the host is suffering."""
