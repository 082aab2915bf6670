"""Incidents, timelines and explanations, drawn for a terminal."""
