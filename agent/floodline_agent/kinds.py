"""Tells from a file's first bytes which witness reads it. Each reader is imported only if the file may be its own."""

import re
from collections.abc import Iterable
from pathlib import Path

from floodline_agent.flows.sources.recognise import count_exports
from floodline_agent.flows.stored.layouts import is_nfcapd, layout_of
from floodline_agent.packets.columns import Packets
from floodline_agent.packets.files.reader import first_packets, is_capture, read_capture
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Kind
from floodline_common.unpacking import head_lines

# NetFlow v5 and v9, and sFlow, of which a file holds one datagram.
_DATAGRAMS, _LONGEST_DATAGRAM = (b"\0\5", b"\0\x09", b"\0\0\0\5"), 0xFFFF
_IPFIX = b"\0\x0a"
_LINES_TRIED = 500
# The others may be stack traces.
_STAMPED_SHARE = 0.1
_CELLS = re.compile(r'[\s,;|"{}\[\]]+')
_ADDRESS = re.compile(r"(?:\d{1,3}\.){3}\d{1,3}|(?=.*::|(?:.*:){7})[0-9a-f:]{3,39}")
_FIGURE = re.compile(r"[\d.:/TZ+-]+")
_TRANSPORTS = frozenset({"tcp", "udp", "icmp", "6", "17"})
_METHODS = frozenset({"get", "post", "head", "put", "delete", "options", "connect", "patch"})


def traffic_kind(path: Path, head: bytes) -> Kind | None:
    if is_capture(head):
        # A capture may begin with a quiet spell of exports, and go on with the flood itself.
        if _are_exports(first_packets(head)) and (
            not path.is_file() or _are_exports(read_capture(InputTally(path, "packets")))
        ):
            return "flows"
        return "packets"
    if b"Src IP Addr:Port" in head[:500]:
        raise FloodlineError(f"{path}: this is nfdump's table for people: give the nfcapd file, or `nfdump -o json`")
    return "flows" if _is_export(head) or stored_kind(head) else None


def stored_kind(head: bytes) -> str | None:
    """For stored flows, a name that the files of one maker share."""
    if is_nfcapd(head):
        return "nfcapd"
    layout = None if is_capture(head) or _is_export(head) else layout_of(head)
    return layout.maker if layout else None


def is_log(head: bytes) -> bool:
    from floodline_agent.logs.parse.formats import parse_line

    records = [parse_line(line) for line in head_lines(head)[:_LINES_TRIED] if line.strip()]
    logged = sum(bool((r.stamp or r.program) and (r.message or r.status is not None)) for r in records)
    return logged > _STAMPED_SHARE * len(records)


def why_no_log(head: bytes) -> str | None:
    """For text with times in it that the reader of logs would find no fault in, whatever it tells of."""
    lines = [line.strip() for line in head_lines(head)[:_LINES_TRIED] if line.strip()]
    if 2 * sum(map(_is_connection, lines)) > len(lines):
        return (
            "a list of connections, which can be judged only under a header line that names their start time,"
            " addresses, protocol, packets and bytes"
        )
    if lines[:1] in (["["], ["{"], ["[{"]) and 2 * sum(line.startswith('"') for line in lines) > len(lines):
        return "JSON with each record over many lines: if it is a log, write a record to a line, as jq -c does"
    return None


def _is_connection(line: str) -> bool:
    """Two addresses and a protocol, among cells that are nearly all figures."""
    cells = [cell for cell in _CELLS.split(line[:2000]) if cell]
    words = {cell.lower() for cell in cells}
    addresses = sum(bool(_ADDRESS.fullmatch(cell)) for cell in cells)
    figures = sum(bool(_FIGURE.fullmatch(cell) or _ADDRESS.fullmatch(cell)) for cell in cells)
    return addresses > 1 and 3 * figures >= 2 * len(cells) and bool(words & _TRANSPORTS) and not words & _METHODS


def _is_export(head: bytes) -> bool:
    if head.startswith(_IPFIX):
        return head[int.from_bytes(head[2:4]) :][:2] in (_IPFIX, b"")
    return head.startswith(_DATAGRAMS) and len(head) <= _LONGEST_DATAGRAM


def _are_exports(batches: Iterable[Packets]) -> bool:
    """A datagram of exports is worth many packets of whatever else reaches a collector, such as its admin's SSH."""
    exports = others = 0
    for packets in batches:
        exports += (count := count_exports(packets))
        others += len(packets) - count
    return exports > 0 and 2 * exports >= others
