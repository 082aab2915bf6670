"""The same simulated flows as a capture of their exports, and in each form that flows are stored in."""

import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.flows.traffic import Mix, add_flood, exports, honest, stated_times
from floodline_common.protocols import ACK, FIN, PSH, SYN, TCP, UDP

RATE = 500
MIX = Mix(sampling=1, longest=1800, bulk=20, flood_share=0.8)

_EPOCH = 1_700_000_000
_FLOOD = 100, 160
_FLAGS = {0: "........", SYN: "......S.", ACK | PSH | SYN | FIN: "...AP.SF"}
_HISTORIES = {0: "D", SYN: "S", ACK | PSH | SYN | FIN: "SADF"}


def write_capture(path: Path, count: int) -> Path:
    """Of NetFlow v9, in raw IP packets."""
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 0xFFFF, 101))
        for moment, payload in exports("NetFlow v9", MIX, RATE, _EPOCH, (0, count / RATE), _FLOOD):
            size = 28 + len(payload)
            file.write(struct.pack("<IIII", int(moment), int(moment % 1 * 1e6), size, size))
            file.write(
                struct.pack(">BxH4xBB2xIIHHH2x", 0x45, size, 64, UDP, 0xC0000201, 0xC00002C8, 2055, 2055, size - 20)
            )
            file.write(payload)
    return path


def table(count: int) -> pl.DataFrame:
    rng, ends = np.random.default_rng(0), np.arange(count) // 2 * 2 / RATE
    found = honest(rng, MIX, ends)
    add_flood(rng, MIX, found, (ends >= _FLOOD[0]) & (ends < _FLOOD[1]))
    start, end = stated_times(found, _EPOCH)
    names = "src", "dst", "sport", "dport", "protocol", "flags", "packets", "octets"
    flows = pl.DataFrame({"start": start, "end": end} | {name: found[name].astype(np.int64) for name in names})
    return flows.with_columns(
        pl.concat_str([pl.col(name) // 256**place % 256 for place in (3, 2, 1, 0)], separator=".").alias(name)
        for name in ("src", "dst")
    )


def _nfdump(flows: pl.DataFrame, date: str) -> pl.DataFrame:
    times = (pl.from_epoch((pl.col("start", "end") * 1000).cast(pl.Int64), "ms")).dt.strftime(date)
    return flows.with_columns(times, pl.col("flags").replace_strict(_FLAGS))


def _csv(flows: pl.DataFrame, path: Path) -> None:
    names = ["ts", "te", "sa", "da", "sp", "dp", "pr", "flg", "ipkt", "ibyt"]
    _nfdump(flows, "%Y-%m-%d %H:%M:%S%.3f").rename(dict(zip(flows.columns, names, strict=True))).write_csv(path)


def _json(flows: pl.DataFrame, path: Path) -> None:
    names = "first last src4_addr dst4_addr src_port dst_port proto tcp_flags in_packets in_bytes"
    _nfdump(flows, "%Y-%m-%dT%H:%M:%S%.3f").rename(dict(zip(flows.columns, names.split(), strict=True))).write_ndjson(
        path
    )


def _zeek(flows: pl.DataFrame, path: Path) -> None:
    ends = {"id.orig_h": "src", "id.orig_p": "sport", "id.resp_h": "dst", "id.resp_p": "dport"}
    log = flows.select(
        ts="start",
        **ends,
        proto=pl.col("protocol").replace_strict({TCP: "tcp", UDP: "udp"}),
        duration=pl.col("end") - pl.col("start"),
        history=pl.col("flags").replace_strict(_HISTORIES),
        orig_pkts="packets",
        orig_ip_bytes="octets",
    )
    with path.open("wb") as file:
        file.write("\t".join(["#fields", *log.columns]).encode() + b"\n")
        file.flush()
        log.write_csv(file, separator="\t", include_header=False, float_precision=6)


def _aws(flows: pl.DataFrame, path: Path) -> None:
    flows.select(
        pl.lit("eni-0a1b2c3d").alias("interface-id"),
        pl.col("start", "end").cast(pl.Int64),
        *("protocol", "packets"),
        **{"srcaddr": "src", "dstaddr": "dst", "srcport": "sport", "dstport": "dport", "bytes": "octets"},
        **{"tcp-flags": pl.col("flags") & (SYN | FIN)},
    ).write_csv(path, separator=" ")


WRITERS: dict[str, Callable[[pl.DataFrame, Path], None]] = {"CSV": _csv, "JSON": _json, "Zeek": _zeek, "AWS": _aws}
