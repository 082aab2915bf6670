"""Capture files: pcap and pcapng, plain or compressed, read in bounded memory."""

from floodline_agent.packets.files.reader import read_capture

__all__ = ["read_capture"]
