"""The link types of pcap, and the start of a file for the programs that write one."""

import struct

ETHERNET, PPP, RAW_IP = 1, 9, 101


def pcap_header(snap_length: int, link_type: int) -> bytes:
    """Little-endian, with times in microseconds."""
    return struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap_length, link_type)
