"""What makers call a flow's fields, and which of them a file has. Case and punctuation do not count."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from floodline_common.tables import SEPARATORS, field_name, find_header, json_keys
from floodline_common.unpacking import head_lines

# The best name first. A slash stands for an object inside a JSON record.
FIELDS = {
    "start": "flow/start netflow/start ts first t_first firstSeen start start_time flow_start time_flow_start_ns"
    " timestamp_start",
    "end": "flow/end netflow/end te last t_last lastSeen end end_time flow_end time_flow_end_ns timestamp_end",
    "duration": "td duration",
    # Behind a NAT gateway, only AWS's pkt- addresses are the packet's own.
    "src": "pkt-srcaddr sa srcaddr src4_addr src6_addr id.orig_h src_ip src_addr ip_src source_ip source_address",
    "dst": "pkt-dstaddr da dstaddr dst4_addr dst6_addr id.resp_h dest_ip dst_ip dst_addr ip_dst destination_ip"
    " destination_address",
    "src_port": "sp src_port id.orig_p port_src sport source_port",
    "dst_port": "dp dst_port id.resp_p dest_port port_dst dport destination_port",
    "protocol": "ip_proto pr proto protocol",
    "icmp_type": "icmp_type",
    "icmp_code": "icmp_code",
    "packets": "ipkt in_packets orig_pkts flow/pkts_toserver netflow/pkts packets pkt pkts",
    "bytes": "ibyt in_bytes orig_ip_bytes bytes byt octets",
    # With their Ethernet headers.
    "frame_bytes": "flow/bytes_toserver netflow/bytes",
    "packets_back": "opkt out_packets resp_pkts flow/pkts_toclient",
    "bytes_back": "obyt out_bytes resp_ip_bytes",
    "frame_bytes_back": "flow/bytes_toclient",
    # As letters or as a decimal number; as hexadecimal digits; as Zeek's letters for both directions.
    "flags": "flg tcp_flags flags",
    "hex_flags": "tcp/tcp_flags_ts tcp/tcp_flags",
    "hex_flags_back": "tcp/tcp_flags_tc",
    "history": "history",
    "direction": "dir direction",
    "input": "in input input_snmp",
    "output": "out output output_snmp",
    "cloud_interface": "interface-id",
    "action": "action",
    "status": "log-status",
    "event": "event_type",
    "sampled": "sampled",
    "sampling": "sampling_rate",
}
NAMES = {role: names.split() for role, names in FIELDS.items()}

_NEEDED = [{"start"}, {"src"}, {"dst"}, {"protocol"}, {"packets"}, {"bytes", "frame_bytes"}]
_MAKERS = {
    "aws": {"interfaceid", "logstatus", "accountid", "pktsrcaddr", "vpcid", "instanceid", "flowdirection"},
    "suricata": {"eventtype"},
    "zeek": {"idorigh"},
    "nfdump": {"ipkt", "inpackets", "firstseen"},
}
# These may first appear late in a file of JSON, as an IPv6 address does.
_OPTIONAL = {
    "nfdump": "src4_addr dst4_addr src6_addr dst6_addr src_port dst_port icmp_type icmp_code tcp_flags out_packets"
    " out_bytes direction input_snmp output_snmp",
    "zeek": "duration history",
    "suricata": "src_ip dest_ip src_port dest_port proto icmp_type icmp_code",
}
_NFCAPD_MAGICS = (b"\x0c\xa5", b"\xa5\x0c")
_AWS_DEFAULT = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
)
# CloudWatch keeps no header, and its exports put a time in front of each record.
_AWS_ROW = re.compile(r"(\S+ )?2 (?:\d{12}|unknown) eni-\w+(?: \S+){11}")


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

    def columns(self, role: str) -> list[str]:
        """Those that may hold a field, the best first."""
        wanted = dict.fromkeys(map(field_name, NAMES[role]))
        return [name for known in wanted for name in dict.fromkeys(self.names) if field_name(name) == known]


def is_nfcapd(head: bytes) -> bool:
    return head.startswith(_NFCAPD_MAGICS)


def layout_of(head: bytes) -> Layout | None:
    """None unless the file that begins so is a table of flows."""
    lines = [line.replace("\xa0", " ") for line in head_lines(head)]
    if keys := json_keys("\n".join(lines)):
        return _json_layout(lines, keys)
    # Zeek's header is a comment.
    named = (re.sub(r'^"?#fields"?\W', "", line) for line in lines)
    if header := find_header(named, _describe_flows, SEPARATORS + " "):
        return Layout(header.names, _maker(header.names), header.separator, header.line + 1)
    if row := _AWS_ROW.fullmatch(next((line for line in lines if line), "").strip()):
        return Layout(["exported"] * bool(row[1]) + _AWS_DEFAULT.split(), "aws", " ")
    return None


def _json_layout(lines: list[str], keys: list[str]) -> Layout | None:
    # Suricata's other events may go on for long before the first flow ends.
    is_eve = "event_type" in keys and ("flow_id" in keys or "stats" in keys or "src_ip" in keys)
    if not (is_eve or _describe_flows(keys)):
        return None
    nested = [name for names in NAMES.values() for name in names if "/" in name and (is_eve or "flow" in keys)]
    names = [*keys, *nested, *_OPTIONAL.get(_maker(keys), "").split()]
    skip = next((number for number, line in enumerate(lines) if line.lstrip().startswith(("[", "{"))), 0)
    first = lines[skip].strip()
    return Layout(names, _maker(keys), skip=skip, is_document=not (first.startswith("{") and first.endswith("}")))


def _maker(names: list[str]) -> str:
    present = set(map(field_name, names))
    return next((maker for maker, marks in _MAKERS.items() if present & marks), "other")


def _describe_flows(names: Iterable[str]) -> bool:
    present = set(map(field_name, names))
    roles = {role for role, known in NAMES.items() if present.intersection(map(field_name, known))}
    return all(roles & needed for needed in _NEEDED)
