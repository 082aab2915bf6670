"""Plumbing that the agent, the collector and the training tools all need."""

VERSION = "0.2.0"
