"""The same conversations, as each maker stores them."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

from floodline_common.protocols import ACK, FIN, PSH, RST, SYN, TCP, UDP
from support.flows import NOW, TARGET


class Talk(NamedTuple):
    start: float = NOW
    seconds: float = 0
    src: str = "198.18.0.1"
    src_port: int = 40_000
    dst: str = TARGET
    dst_port: int = 80
    protocol: int = TCP
    flags: int = SYN
    packets: int = 1
    size: int = 60
    flags_back: int = 0
    packets_back: int = 0
    size_back: int = 0

    @property
    def end(self):
        return self.start + self.seconds

    @property
    def octets(self):
        return self.packets * self.size

    @property
    def name(self):
        return {TCP: "TCP", UDP: "UDP"}[self.protocol]


def one_way(talks):
    for t in talks:
        yield t
        if t.packets_back:
            ends = t.dst, t.dst_port, t.src, t.src_port
            yield Talk(t.start, t.seconds, *ends, t.protocol, t.flags_back, t.packets_back, t.size_back)


def stamp(moment, gap="T", zone=UTC):
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None).isoformat(gap, "milliseconds")


def letters(flags):
    return "".join(letter if flags & 128 >> bit else "." for bit, letter in enumerate("CEUAPRSF"))


def table(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in (header.split(), *rows))


def nfdump_csv(talks, zone=UTC):
    rows = [
        (
            *(stamp(t.start, " ", zone)[:-4], stamp(t.end, " ", zone)[:-4], f"{t.seconds:.3f}", t.src, t.dst),
            *(t.src_port, t.dst_port, t.name, letters(t.flags), t.packets, t.octets, 0, 0),
        )
        for t in one_way(talks)
    ]
    summary = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n2,80,2,449,1,40\n"
    return table("ts te td sa da sp dp pr flg ipkt ibyt opkt obyt", rows) + summary


def nfdump_flagless_csv(talks):
    rows = [
        (stamp(t.start, " "), t.seconds, t.protocol, t.src, t.src_port, t.dst, t.dst_port, t.packets, t.octets, 1)
        for t in one_way(talks)
    ]
    return table("firstSeen duration proto srcAddr srcPort dstAddr dstPort packets bytes flows", rows)


def _nfdump_records(talks):
    for t in one_way(talks):
        family = 6 if ":" in t.src else 4
        yield {
            **{"first": stamp(t.start), "last": stamp(t.end), "in_packets": t.packets, "in_bytes": t.octets},
            **{"proto": t.protocol, "tcp_flags": letters(t.flags), "src_port": t.src_port, "dst_port": t.dst_port},
            **{f"src{family}_addr": t.src, f"dst{family}_addr": t.dst, "sampled": 0},
        }


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def vpc(talks, interface="eni-0a1b"):
    rows = [
        (
            *(2, 123456789012, interface, t.src, t.dst, t.src_port, t.dst_port, t.protocol, t.packets, t.octets),
            *(int(t.start), int(t.end), "ACCEPT", "OK"),
        )
        for t in one_way(talks)
    ]
    names = "srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
    nothing = (2, 123456789012, interface, *"-------", NOW, NOW + 60, "-", "NODATA")
    return table(f"version account-id interface-id {names}", [*rows, nothing], " ")


def vpc_with_flags(talks):
    rows = [
        (
            t.flags & (SYN | FIN | RST) | ACK * bool(t.flags & SYN and t.src_port < t.dst_port),
            *(int(t.end), int(t.start), t.dst, t.src, t.dst_port, t.src_port, t.protocol, t.octets, t.packets),
        )
        for t in one_way(talks)
    ]
    return table("tcp-flags end start dstaddr srcaddr dstport srcport protocol bytes packets", rows, " ")


def _zeek_records(talks):
    for t in talks:
        marks = {"S": SYN, "A": ACK, "D": PSH, "F": FIN, "R": RST}
        history = "".join(letter for letter, bit in marks.items() if t.flags & bit)
        history += "".join(letter.lower() for letter, bit in marks.items() if t.flags_back & bit).replace("s", "h")
        yield {
            **{"ts": round(t.start, 6), "id.orig_h": t.src, "id.orig_p": t.src_port, "id.resp_h": t.dst},
            **{"id.resp_p": t.dst_port, "proto": t.name.lower(), "duration": t.seconds or "-", "orig_bytes": 7},
            **{"history": history or "D", "orig_pkts": t.packets, "orig_ip_bytes": t.octets},
            **{"resp_pkts": t.packets_back, "resp_ip_bytes": t.packets_back * t.size_back},
        }


def zeek(talks):
    records = list(_zeek_records(talks))
    header, rows = table(" ".join(next(_zeek_records([Talk()]))), [r.values() for r in records], "\t").split("\n", 1)
    return f"#separator \\x09\n#path\tconn\n#fields\t{header}\n#types\ttime\taddr\n{rows}#close\t2027-01-15-08-00-00\n"


def suricata(talks):
    def events(t):
        ends = {"src_ip": t.src, "src_port": t.src_port, "dest_ip": t.dst, "dest_port": t.dst_port, "proto": t.name}
        flow = {
            **{"pkts_toserver": t.packets, "bytes_toserver": t.packets * (t.size + 14)},
            **{"pkts_toclient": t.packets_back, "bytes_toclient": t.packets_back * (t.size_back + 14)},
            **{"start": stamp(t.start + 7200) + "000+0200", "end": stamp(t.end + 7200) + "000+0200"},
        }
        tcp = {"tcp_flags_ts": f"{t.flags:02x}", "tcp_flags_tc": f"{t.flags_back:02x}"}
        event = {"timestamp": stamp(t.end + 60) + "000+0000", "flow_id": 1, **ends, "flow": flow}
        # An alert tells of its flow so far.
        return {**event, "event_type": "alert"}, {**event, "event_type": "flow", "tcp": tcp}

    return json_lines(event for t in talks for event in events(t))


def cloudwatch(talks, wrap):
    return wrap(vpc(talks).splitlines()[1:])


def google(talks):
    def entry(t):
        ends = {"src_ip": t.src, "src_port": t.src_port, "dest_ip": t.dst, "dest_port": t.dst_port}
        counts = {"bytes_sent": str(t.octets - 40 * t.packets), "packets_sent": str(t.packets), "reporter": "DEST"}
        times = {"start_time": stamp(t.start) + "Z", "end_time": stamp(t.end) + "Z"}
        return {"insertId": "a", "jsonPayload": {"connection": {**ends, "protocol": t.protocol}, **counts, **times}}

    return json.dumps([entry(t) for t in one_way(talks)], indent=2)


def ipfix_json(talks):
    def record(t):
        family = 6 if ":" in t.src else 4
        return {
            **{f"sourceIPv{family}Address": t.src, f"destinationIPv{family}Address": t.dst},
            **{"sourceTransportPort": t.src_port, "destinationTransportPort": t.dst_port, "protocolIdentifier": t.name},
            **{"flowStartMilliseconds": stamp(t.start) + "Z", "flowEndMilliseconds": stamp(t.end) + "Z"},
            **{"packetDeltaCount": t.packets, "octetDeltaCount": t.octets, "tcpControlBits": letters(t.flags)},
        }

    return json_lines({f"iana:{name}": value for name, value in record(t).items()} for t in one_way(talks))


# Other wrappings and names for the same fields.
SPELLINGS = {
    "cloudwatch csv": lambda talks: cloudwatch(
        talks, lambda rows: table("timestamp message", [(NOW * 1000, row) for row in rows])
    ),
    "cloudwatch json": lambda talks: cloudwatch(
        talks, lambda rows: json.dumps({"events": [{"timestamp": NOW, "message": row} for row in rows]}, indent=4)
    ),
    "cloudwatch tail": lambda talks: cloudwatch(
        talks, lambda rows: "".join(f"{stamp(NOW)} eni-0a1b-all {row}\n" for row in rows)
    ),
    "google": google,
    "ipfix json": ipfix_json,
    "under a key": lambda talks: json.dumps({"count": 1, "flows": list(_nfdump_records(talks)), "next": None}),
}
WRITERS = {
    "nfdump csv": nfdump_csv,
    "nfdump csv without flags": nfdump_flagless_csv,
    "nfdump json": lambda talks: json.dumps(list(_nfdump_records(talks)), indent="\t"),
    "nfdump ndjson": lambda talks: json_lines(_nfdump_records(talks)),
    "vpc": vpc,
    "vpc without a header": lambda talks: vpc(talks).partition("\n")[2],
    "vpc with flags": vpc_with_flags,
    "zeek": zeek,
    "zeek json": lambda talks: json_lines({k: v for k, v in r.items() if v != "-"} for r in _zeek_records(talks)),
    "suricata": suricata,
}
