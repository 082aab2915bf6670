"""Each address's usual traffic, in a table of fixed size, and a sample of it to try filters on."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, address_key, slots
from floodline_agent.detect.measure.sample import ROW, Rows, select
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT
from floodline_agent.packets.columns import NetworkSet, is_any
from floodline_common.errors import FloodlineError

STATE_FORMAT = 1
# The format, a checksum of the entries that follow, and the clock.
_STATE_HEADER = struct.Struct("<IId")
SLOT_BITS = 12
MEMORY = 3600.0
# Seconds of learning before a baseline is shown, and before it may convict.
SHOWN_AFTER = 10
TRUSTED_AFTER = 600
# A step counts for no more than this, so that a jump in time is not learnt as silence.
_LONGEST_STEP = 30.0
_NORMAL_ROWS, _NORMAL_ROWS_PER_STEP = 2048, 16
_OUTBOUND_SALT = np.uint64(0xA5A5A5A5A5A5A5A5)

_ENTRY = np.dtype(
    [
        ("key", "u8"),
        ("hi", "u8"),
        ("lo", "u8"),
        ("outbound", "?"),
        # On the baseline's own clock, which runs only while there is traffic.
        ("updated", "f8"),
        # Sums that fade with MEMORY.
        ("seconds", "f4"),
        ("bytes", "f4"),
        ("packets", "f4", CLASS_COUNT),
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class Usual:
    packets_per_second: float = 0
    bits_per_second: float = 0


def subject_keys(rows: Rows) -> Keys:
    """The protected address of each row, hashed with the direction."""
    return np.where(rows["outbound"], rows["source"] ^ _OUTBOUND_SALT, rows["destination"])


def subject_key(hi: int, lo: int, outbound: bool) -> np.uint64:
    key = np.uint64(address_key(np.array([hi], np.uint64), np.array([lo], np.uint64))[0])
    return key ^ _OUTBOUND_SALT if outbound else key


def subject_addresses(rows: Rows) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    outbound = rows["outbound"]
    return np.where(outbound, rows["src_hi"], rows["dst_hi"]), np.where(outbound, rows["src_lo"], rows["dst_lo"])


class Baseline:
    def __init__(self) -> None:
        self._table = np.zeros(1 << SLOT_BITS, _ENTRY)
        self._clock = 0.0
        self._last_end: float | None = None
        self._normal = np.zeros(_NORMAL_ROWS, ROW)
        self._normal_added = 0

    def learn(self, rows: Rows, start: float, end: float, frozen: NDArray[np.bool_]) -> None:
        """Take in a step. For the addresses of `frozen` rows, its time does not pass."""
        gap = 0 if self._last_end is None else start - self._last_end
        seconds = min(end - start + max(gap, 0), _LONGEST_STEP)
        self._clock, self._last_end = self._clock + seconds, end
        subjects = subject_keys(rows)
        if frozen.any():
            slot = slots(subjects[frozen], SLOT_BITS)
            self._table["updated"][slot[self._table["key"][slot] == subjects[frozen]]] = self._clock
            rows, subjects = select(rows, ~frozen), subjects[~frozen]
        if len(rows):
            self._add(rows, subjects, seconds)
            self._keep_normal(rows)

    def usual(self, subject: np.uint64) -> Usual:
        entry = self._table[int(subject) >> (64 - SLOT_BITS)]
        if entry["key"] != subject or entry["seconds"] < SHOWN_AFTER:
            return Usual()
        return Usual(float(entry["packets"].sum() / entry["seconds"]), float(8 * entry["bytes"] / entry["seconds"]))

    def usual_in(self, prefix: NetworkSet) -> Usual:
        table = self._table
        entries = table[prefix.contains(table["hi"], table["lo"]) & ~table["outbound"] & (table["seconds"] > 0)]
        if not len(entries) or entries["seconds"].max() < SHOWN_AFTER:
            return Usual()
        # Over one span for all, or each address that was seen once would count as always that busy.
        seconds, fade = entries["seconds"].max(), np.exp((entries["updated"] - self._clock) / MEMORY)
        packets, bits = entries["packets"].sum(axis=1) @ fade, 8 * entries["bytes"] @ fade
        return Usual(float(packets / seconds), float(bits / seconds))

    def class_rates(self, subjects: Keys, classes: NDArray[np.intp]) -> NDArray[np.float64]:
        """Usual packets a second; infinite where too little has been learnt to convict by."""
        return self._rates(subjects, classes, TRUSTED_AFTER, np.inf)

    def usual_in_classes(self, subjects: Keys, classes: NDArray[np.intp]) -> NDArray[np.float64]:
        """Usual packets a second; 0 where too little has been learnt to show."""
        return self._rates(subjects, classes, SHOWN_AFTER, 0)

    def normal_rows(self, before: float) -> Rows:
        rows = self._normal[: self._normal_added]
        return select(rows, rows["time"] < before)

    def dump(self) -> bytes:
        entries = self._table[self._table["seconds"] > 0].tobytes()
        return _STATE_HEADER.pack(STATE_FORMAT, zlib.crc32(entries), self._clock) + entries

    def load(self, state: bytes) -> None:
        entries = state[_STATE_HEADER.size :]
        version, checksum, clock = _STATE_HEADER.unpack_from(state.ljust(_STATE_HEADER.size))
        if version != STATE_FORMAT or checksum != zlib.crc32(entries):
            raise FloodlineError("the saved baselines are damaged, or of another release's format")
        self._clock, saved = clock, np.frombuffer(entries, _ENTRY)
        self._table[slots(saved["key"], SLOT_BITS)] = saved

    def _rates(self, subjects: Keys, classes: NDArray[np.intp], after: float, unknown: float) -> NDArray[np.float64]:
        entries = self._table.take(slots(subjects, SLOT_BITS))
        is_learnt = (entries["key"] == subjects) & (entries["seconds"] >= after)
        rates = entries["packets"][np.arange(len(classes)), classes] / np.maximum(entries["seconds"], 1)
        return np.where(is_learnt, rates, unknown)

    def _add(self, rows: Rows, subjects: Keys, seconds: float) -> None:
        """Fades each address's sums and adds a step's rows to them. `subjects` has a key for each row."""
        keys, first, owner = np.unique(subjects, return_index=True, return_inverse=True)
        cell = owner * CLASS_COUNT + rows["class"]
        packets = np.bincount(cell, rows["weight"], len(keys) * CLASS_COUNT).reshape(-1, CLASS_COUNT)
        slot = slots(keys, SLOT_BITS)
        entries = self._table.take(slot)
        elapsed = self._clock - entries["updated"]
        fade = np.exp(-elapsed / MEMORY)
        mine = entries["key"] == keys
        if not mine.all():
            # A slot goes to the busier address, so a sweep of a million others displaces no real server.
            wins = ~mine & (packets.sum(axis=1) > entries["packets"].sum(axis=1) * fade)
            fade[wins], elapsed[wins], mine = 0, seconds, mine | wins
            examples = rows.take(first)
            entries["key"], entries["outbound"] = keys, examples["outbound"]
            entries["hi"], entries["lo"] = subject_addresses(examples)
        entries["seconds"] = entries["seconds"] * fade - MEMORY * np.expm1(-elapsed / MEMORY)
        entries["packets"] = entries["packets"] * fade[:, None] + packets
        entries["bytes"] = entries["bytes"] * fade + np.bincount(owner, rows["bytes"])
        entries["updated"] = self._clock
        self._table.put(slot[mine], entries[mine])

    def _keep_normal(self, rows: Rows) -> None:
        stride = -(-len(rows) // _NORMAL_ROWS_PER_STEP)
        kept = rows.take(np.arange(self._normal_added % stride, len(rows), stride))
        kept["weight"] *= stride
        self._normal.put((self._normal_added + np.arange(len(kept))) % _NORMAL_ROWS, kept)
        self._normal_added += len(kept)


def frozen_rows(rows: Rows, subjects: Sequence[np.uint64], networks: NetworkSet) -> NDArray[np.bool_]:
    frozen: NDArray[np.bool_] = np.zeros(len(rows), bool)
    if subjects:
        frozen = is_any(subject_keys(rows), tuple(set(map(int, subjects))))
    return frozen | networks.contains(*subject_addresses(rows)) if networks else frozen
