"""Incidents, how they are found, and what admins wrote on them."""
