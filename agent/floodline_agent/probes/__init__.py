"""Asks a service, as a client would, whether it answers. Agents and collectors run the same probes."""
