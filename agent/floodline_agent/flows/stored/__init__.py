"""Flows that a collector, a cloud or an IDS has stored: nfcapd files, and tables in CSV or JSON."""
