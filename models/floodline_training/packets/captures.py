"""Labelled captures: the public ones, an admin's own, and the lab's recordings."""

import csv
import math
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path

from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_agent.packets.columns import NetworkSet, Packets, concatenate
from floodline_agent.packets.files.reader import read_capture
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.text import printable
from floodline_training.lab.recorded.recordings import load_recordings

MANIFEST = "manifest.tsv"
MOST_PACKETS = 5_000_000
_EXPECTATIONS = ("flood", "application", "quiet", "unscored")

_CLASSES = {
    "syn-flood": (TrafficClass.SYN,),
    "syn-ack-reflection": (TrafficClass.SYN_ACK, TrafficClass.RESET),
    "ack-flood": (TrafficClass.TCP, TrafficClass.TCP_STREAM, TrafficClass.WEB_REQUEST),
    "connection-flood": (TrafficClass.SYN, TrafficClass.TCP),
    "rst-flood": (TrafficClass.RESET,),
    "tcp-flag-flood": (TrafficClass.RESET,),
    "udp-flood": (TrafficClass.UDP, TrafficClass.UDP_STREAM),
    "icmp-flood": (TrafficClass.ICMP, TrafficClass.FRAGMENT),
    "fragment-flood": (TrafficClass.FRAGMENT,),
    "gre-flood": (TrafficClass.OTHER_PROTOCOL,),
    "ip-flood": (TrafficClass.OTHER_PROTOCOL,),
    "dns-query-flood": (TrafficClass.DNS_QUERY,),
    "game-query-flood": (TrafficClass.GAME_QUERY, TrafficClass.UDP),
    "udp-amplification": (TrafficClass.UDP, TrafficClass.UDP_STREAM, TrafficClass.FRAGMENT),
    "http-flood": (TrafficClass.WEB_REQUEST,),
    "slowloris": (TrafficClass.SLOW_REQUEST,),
}
# Other spellings, as the public manifest has them.
_ALIASES = {"synack-reflection": "syn-ack-reflection", "fragments": "fragment-flood"}


def classes_of_vectors(vectors: tuple[str, ...]) -> set[TrafficClass]:
    amplified = (TrafficClass.REFLECTED, TrafficClass.FRAGMENT)
    return {traffic_class for vector in vectors for traffic_class in _CLASSES.get(vector, amplified)}


@dataclass(frozen=True)
class Capture:
    path: Path
    origin: str
    target: str
    # The names by which its attack may be called. Empty for honest traffic.
    vectors: tuple[str, ...]
    start: float = -math.inf
    end: float = math.inf
    # False where the inbound direction alone is known to mislead.
    fair_inbound: bool = True
    may_train: bool = True

    @property
    def name(self) -> str:
        return self.path.parent.name if self.path.stem == "packets" else self.path.stem

    def read(self) -> Packets:
        parts: list[Packets] = []
        for part in read_capture(InputTally(self.path, "packets")):
            part.headers = None
            parts.append(part)
            if sum(map(len, parts)) > MOST_PACKETS:
                raise FloodlineError(f"{self.path}: over {MOST_PACKETS:,} packets; cut it up with editcap -c")
        packets = concatenate(parts)
        if self.vectors and not len(self.inbound(packets)):
            raise FloodlineError(f"{self.path}: is listed as a flood on {self.target}, but holds no packet to it")
        return packets

    def inbound(self, packets: Packets) -> Packets:
        return packets.take(NetworkSet([ip_network(self.target)]).contains(packets.dst_hi, packets.dst_lo))


def recorded_captures(folder: Path) -> list[Capture]:
    captures = []
    for recording in load_recordings(folder):
        label = recording.label
        vectors = (label.vector,) if label.kind == "attack" and label.vector else ()
        captures.append(Capture(recording.capture, "lab", label.target, vectors, label.start, label.end))
    if not captures:
        raise FloodlineError(f"{folder}: holds no runs of floodline-train lab")
    return captures


def listed_captures(folder: Path) -> list[Capture]:
    """The scored captures in a folder's manifest: columns file, expect, label and target, and optionally origin."""
    path = folder / MANIFEST
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    start = next((number for number, line in enumerate(lines) if "expect" in line.lower()), None)
    if start is None:
        raise FloodlineError(f"{path}: no header line with the columns file, expect, label and target")
    separator = max("\t,;", key=lines[start].count)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    names = [name.strip().lower() for name in next(reader)]
    captures = []
    for cells in reader:
        row = dict(zip(names, map(str.strip, cells), strict=False))
        try:
            if any(row.values()) and (capture := _capture(folder, row)):
                captures.append(capture)
        except KeyError as error:
            raise FloodlineError(f"{path}: line {start + reader.line_num} has no {error.args[0]}") from None
        except ValueError as error:
            raise FloodlineError(printable(f"{path}: line {start + reader.line_num}: {error}")) from None
    if not captures:
        raise FloodlineError(f"{path}: lists no capture")
    return captures


def _capture(folder: Path, row: dict[str, str]) -> Capture | None:
    expect = row["expect"].lower()
    if expect not in _EXPECTATIONS:
        raise ValueError(f"expect is {expect!r}, and must be one of {', '.join(_EXPECTATIONS)}")
    if expect == "unscored":
        return None
    if not (folder / row["file"]).is_file():
        raise ValueError(f"{row['file']} is not in {folder}")
    target = ip_network(row["target"], strict=False)
    notes = f"{row.get('note', '')} {row.get('licence', '')}".lower()
    return Capture(
        folder / row["file"],
        row.get("origin") or row["file"],
        str(target.network_address if target.num_addresses == 1 else target),
        () if expect == "quiet" else tuple(map(_vector, row["label"].split("+"))),
        fair_inbound="scored whole only" not in notes,
        may_train="evaluate only" not in notes,
    )


def _vector(label: str) -> str:
    name = "-".join(label.lower().replace("_", " ").split())
    if name.startswith("udp-amp-"):
        name = f"{name.removeprefix('udp-amp-')}-amplification"
    name = _ALIASES.get(name, name)
    if name not in _CLASSES and not name.endswith("-amplification"):
        raise ValueError(f"the label {label!r} is no vector; use NAME-amplification or one of {', '.join(_CLASSES)}")
    return name
