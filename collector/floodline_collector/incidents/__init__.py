"""Incidents: how they open and end, what is said of them, and what admins do about them."""
