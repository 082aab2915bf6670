"""Labelled traffic and logs, recorded in isolated namespaces or simulated."""
