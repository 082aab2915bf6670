"""Capture files: pcap and pcapng, plain or compressed, read in bounded memory."""
