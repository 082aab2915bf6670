"""Brings a store from an earlier release up to date."""
