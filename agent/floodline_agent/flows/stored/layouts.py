"""What makers call a flow's fields, and which of them a file has. Case and punctuation do not count."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from floodline_common.tables import HEAD_LINES, SEPARATORS, field_name, find_header, json_keys
from floodline_common.unpacking import head_lines

# The best name first. A slash stands for an object inside a JSON record.
FIELDS = {
    "start": "flow/start netflow/start ts first t_first firstSeen start start_time flow_start time_flow_start_ns"
    " timestamp_start TimeFlowStart sTime flowStartMilliseconds flowStartSeconds event/start jsonPayload/start_time",
    "end": "flow/end netflow/end te last t_last lastSeen end end_time flow_end time_flow_end_ns timestamp_end"
    " TimeFlowEnd eTime flowEndMilliseconds flowEndSeconds event/end jsonPayload/end_time",
    "duration": "td duration",
    # Behind a NAT gateway, only AWS's pkt- addresses are the packet's own.
    "src": "pkt-srcaddr sa srcaddr src4_addr src6_addr id.orig_h src_ip src_addr ip_src source_ip source_address sIP"
    " sourceIPv4Address sourceIPv6Address id/orig_h source/ip jsonPayload/connection/src_ip",
    "dst": "pkt-dstaddr da dstaddr dst4_addr dst6_addr id.resp_h dest_ip dst_ip dst_addr ip_dst destination_ip"
    " destination_address dIP destinationIPv4Address destinationIPv6Address id/resp_h destination/ip"
    " jsonPayload/connection/dest_ip",
    "src_port": "sp src_port id.orig_p port_src sport source_port sourceTransportPort id/orig_p source/port"
    " jsonPayload/connection/src_port",
    "dst_port": "dp dst_port id.resp_p dest_port port_dst dport destination_port destinationTransportPort id/resp_p"
    " destination/port jsonPayload/connection/dest_port",
    "protocol": "ip_proto pr proto network/transport jsonPayload/connection/protocol protocol pro protocolIdentifier",
    "icmp_type": "icmp_type",
    "icmp_code": "icmp_code",
    "packets": "ipkt in_packets orig_pkts flow/pkts_toserver netflow/pkts source/packets packets pkt pkts"
    " packetDeltaCount jsonPayload/packets_sent",
    "bytes": "ibyt in_bytes orig_ip_bytes source/bytes bytes byt octets octetDeltaCount",
    # With their Ethernet headers.
    "frame_bytes": "flow/bytes_toserver netflow/bytes",
    # Without their IP and transport headers.
    "payload_bytes": "jsonPayload/bytes_sent",
    "packets_back": "opkt out_packets resp_pkts flow/pkts_toclient destination/packets",
    "bytes_back": "obyt out_bytes resp_ip_bytes destination/bytes",
    "frame_bytes_back": "flow/bytes_toclient",
    # As letters or as a decimal number; as hexadecimal digits; as Zeek's letters for both directions.
    "flags": "flg tcp_flags flags tcpControlBits",
    "hex_flags": "tcp/tcp_flags_ts tcp/tcp_flags",
    "hex_flags_back": "tcp/tcp_flags_tc",
    "history": "history",
    "direction": "dir direction",
    "input": "in input input_snmp",
    "output": "out output output_snmp",
    "cloud_interface": "interface-id jsonPayload/reporter",
    "action": "action",
    "status": "log-status",
    "event": "event_type",
    "sampled": "sampled",
    "sampling": "sampling_rate",
}
NAMES = {role: names.split() for role, names in FIELDS.items()}

_NEEDED = [{"start"}, {"src"}, {"dst"}, {"protocol"}, {"packets"}, {"bytes", "frame_bytes", "payload_bytes"}]
_MAKERS = {
    "aws": {"interfaceid", "logstatus", "accountid", "pktsrcaddr", "vpcid", "instanceid", "flowdirection"},
    "suricata": {"eventtype"},
    "zeek": {"idorigh", "origh"},
    "ipfix": {"ianaoctetdeltacount"},
    "nfdump": {"ipkt", "inpackets", "firstseen"},
}
# These may first appear late in a file of JSON, as an IPv6 address does.
_OPTIONAL = {
    "nfdump": "src4_addr dst4_addr src6_addr dst6_addr src_port dst_port icmp_type icmp_code tcp_flags out_packets"
    " out_bytes direction input_snmp output_snmp",
    "zeek": "duration history",
    "ipfix": "iana:sourceIPv4Address iana:destinationIPv4Address iana:sourceIPv6Address iana:destinationIPv6Address",
    "suricata": "src_ip dest_ip src_port dest_port proto icmp_type icmp_code",
}
_EVE_HOLDERS = ("flow", "netflow", "tcp")
_NFCAPD_MAGICS = (b"\x0c\xa5", b"\xa5\x0c")
_AWS_DEFAULT = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
)
# CloudWatch keeps no header, and each of its exports wraps the records in its own way: in a cell, a string or a line.
_AWS_ROW = r"\b2 (?:[0-9]{12}|unknown) eni-\w+(?: [\w.:-]+){10} (?:OK|NODATA|SKIPDATA)\b"
_WRAPPED_ROW = re.compile(rf'^(?:eni-[\w-]++|[\d\WTZ])*?{_AWS_ROW}|"@?message": ?"{_AWS_ROW}"')
# An API's reply holds its list of records under a key.
_HOLDER = re.compile(r"\s*\{[^{]*:\s*\[\s*\{")


@dataclass(frozen=True)
class Layout:
    # A table's columns in their order, or the keys that JSON records may have.
    names: list[str]
    # The same for the files of one maker.
    maker: str
    # Empty for JSON.
    separator: str = ""
    # How many lines come before the records.
    skip: int = 0
    # JSON that is not one record to a line.
    is_document: bool = False
    # The document is an object, which holds the list of records.
    is_held: bool = False
    # What a row looks like, where rows stand among other text.
    row: str = ""

    def columns(self, role: str) -> list[str]:
        """Those that may hold a field, the best first."""
        wanted = dict.fromkeys(map(field_name, NAMES[role]))
        return [name for known in wanted for name in dict.fromkeys(self.names) if _plain(name) == known]


def is_nfcapd(head: bytes) -> bool:
    return head.startswith(_NFCAPD_MAGICS)


def layout_of(head: bytes) -> Layout | None:
    """None unless the file that begins so is a table of flows."""
    lines = [line.replace("\xa0", " ") for line in head_lines(head)]
    keys = json_keys("\n".join(lines))
    return (_json_layout(lines, keys) if keys else _table_layout(lines)) or _cloudwatch_layout(lines)


def _table_layout(lines: list[str]) -> Layout | None:
    # Zeek's header is a comment.
    named = (re.sub(r'^"?#fields"?\W', "", line) for line in lines)
    if header := find_header(named, _describe_flows, SEPARATORS + " "):
        return Layout(header.names, _maker(header.names), header.separator, header.line + 1)
    return None


def _cloudwatch_layout(lines: list[str]) -> Layout | None:
    """A client can write such a row into any log, but not as a whole message, with no other word before it."""
    first = next((line for line in lines[:HEAD_LINES] if re.search(_AWS_ROW, line)), "")
    return Layout(_AWS_DEFAULT.split(), "aws", " ", row=_AWS_ROW) if _WRAPPED_ROW.search(first) else None


def _json_layout(lines: list[str], keys: list[str]) -> Layout | None:
    # Suricata's other events may go on for long before the first flow ends.
    is_eve = "event_type" in keys and ("flow_id" in keys or "stats" in keys or "src_ip" in keys)
    present = {*keys, *(_EVE_HOLDERS if is_eve else ())}
    paths = (name.split("/") for names in NAMES.values() for name in names if "/" in name)
    nested = ["/".join(path) for path in paths if present.issuperset(path[:-1] if path[0] in _EVE_HOLDERS else path)]
    if not (is_eve or _describe_flows([*keys, *(name for name in nested if name.rpartition("/")[2] in present)])):
        return None
    names = [*keys, *nested, *_OPTIONAL.get(_maker(keys), "").split()]
    skip = next((number for number, line in enumerate(lines) if line.lstrip().startswith(("[", "{"))), 0)
    first = lines[skip].strip()
    holder = _HOLDER.match("\n".join(lines[skip:]))
    is_held = not is_eve and holder is not None and set(json_keys(holder[0])).isdisjoint(NAMES["src"] + NAMES["start"])
    is_document = is_held or not (first.startswith("{") and first.endswith("}"))
    return Layout(names, _maker(keys), skip=skip, is_document=is_document, is_held=is_held)


def _plain(name: str) -> str:
    """IPFIX's elements may have their registry's name in front."""
    return field_name(name.removeprefix("iana:"))


def _maker(names: list[str]) -> str:
    present = set(map(field_name, names))
    return next((maker for maker, marks in _MAKERS.items() if present & marks), "other")


def _describe_flows(names: Iterable[str]) -> bool:
    present = set(map(_plain, names))
    roles = {role for role, known in NAMES.items() if present.intersection(map(field_name, known))}
    return all(roles & needed for needed in _NEEDED)
