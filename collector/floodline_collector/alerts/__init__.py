"""Alerts and the ban hook."""
