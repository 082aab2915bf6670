"""The agent: judges packets and logs, and streams its votes to a collector."""
