"""sFlow, NetFlow and IPFIX, turned into the same columns as a capture."""
