"""Incidents, timelines and readings, drawn for a terminal."""
