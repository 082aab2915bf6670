"""Evidence to severity and incidents. Nothing here does I/O or reads a clock."""
