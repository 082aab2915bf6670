"""Turns export datagrams into flow records."""
