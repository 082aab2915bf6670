"""Raw frames to header columns, with no Python run for each packet."""

from floodline_agent.packets.decode.batch import decode_frames

__all__ = ["decode_frames"]
