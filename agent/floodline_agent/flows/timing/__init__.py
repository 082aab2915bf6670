"""Puts flow records back at the time of their traffic."""
