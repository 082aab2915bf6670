"""Turns FastNetMon's config into the agent's and the collector's."""
