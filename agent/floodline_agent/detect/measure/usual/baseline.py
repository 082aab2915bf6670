"""Each address's usual traffic by class, with its peaks by time of day, and a sample of it to try filters on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import ADDRESS, Candidates
from floodline_agent.detect.measure.features.change import Past
from floodline_agent.detect.measure.hashing import Keys, address_key, group, slots
from floodline_agent.detect.measure.sample import ROW, Rows, select
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, FLOOR_OF_CLASS
from floodline_agent.detect.measure.usual.regulars import Regulars
from floodline_agent.detect.measure.usual.saved_baseline import MEANS, PARTS_OF_DAY, Saved, no_peaks, pack, unpack
from floodline_agent.packets.columns import NetworkSet, is_any
from floodline_common.times import DAY

# A slot for each address of a /16, in each direction.
SLOT_BITS = 17
MEMORY = 3600.0
# Seconds of learning before a baseline is shown, and before it may convict or acquit.
SHOWN_AFTER = 10
TRUSTED_AFTER = 600
# With the gap before it, a step counts for no more than this, so that a jump in time is not learnt as silence.
_LONGEST_STEP = 30.0
_NORMAL_ROWS, _NORMAL_ROWS_A_SECOND = 2048, 16
# A peak is kept in a byte, as so many steps for each doubling of the rate. It fades by two steps a day.
_STEPS = 8
_RATE_OF_PEAK: NDArray[np.float64] = np.exp2(np.arange(256) / _STEPS) - 1

Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Usual:
    packets_per_second: float = 0
    bits_per_second: float = 0


def address_subjects(hi: Keys, lo: Keys, outbound: Mask | bool = False) -> Keys:
    """A key for each address and direction. Its top bits are its slot, which no other address of its /16 has."""
    block = address_key(hi, lo >> np.uint64(16))
    keys = (block + (lo << np.uint64(48))) >> np.uint64(1)
    return keys | np.asarray(outbound, np.uint64) << np.uint64(63) if np.count_nonzero(outbound) else keys


def subject_keys(rows: Rows) -> Keys:
    """Of each row's protected address."""
    return address_subjects(*subject_addresses(rows), rows["outbound"])


def subject_key(hi: int, lo: int, outbound: bool) -> np.uint64:
    return np.uint64(address_subjects(np.array([hi], np.uint64), np.array([lo], np.uint64), outbound)[0])


def subject_addresses(rows: Rows) -> tuple[Keys, Keys]:
    if not (outbound := rows["outbound"]).any():
        return rows["dst_hi"], rows["dst_lo"]
    return np.where(outbound, rows["src_hi"], rows["dst_hi"]), np.where(outbound, rows["src_lo"], rows["dst_lo"])


class Baseline:
    def __init__(self) -> None:
        # From a slot to its entry. Entries are added as addresses appear, and the first stays empty.
        self._entry = np.zeros(1 << SLOT_BITS, np.int32)
        self._used = 1
        self._means = np.zeros(64, MEANS)
        # A peak joins `_peaks` when its part of the day has ended, so a ramp cannot raise its own yardstick.
        self._peaks = no_peaks(len(self._means))
        self._latest_peaks = np.zeros((len(self._means), CLASS_COUNT), np.uint8)
        self._part = 0
        self.regulars = Regulars()
        self._clock = 0.0
        self._last_end: float | None = None
        self._normal = np.zeros(_NORMAL_ROWS, ROW)
        self._normal_added = 0

    def learn(self, rows: Rows, start: float, end: float, frozen: Mask) -> None:
        """Take in a step. For the addresses of `frozen` rows, its time does not pass."""
        gap = 0 if self._last_end is None else start - self._last_end
        seconds = max(min(end - start + max(gap, 0), _LONGEST_STEP), end - start)
        self._follow_day(end)
        self._clock, self._last_end = self._clock + seconds, end
        if frozen.any():
            entry = self._find(subject_keys(select(rows, frozen)))
            self._means["updated"][entry] = self._clock
            # What led up to a flood may have been its ramp.
            self._latest_peaks[entry] = 0
            rows = select(rows, ~frozen)
        if len(rows):
            self._add(rows, seconds)
            self._keep_normal(rows, seconds)

    def learn_busy(self, candidates: Candidates, honest: Mask) -> None:
        """Take in the peaks and the senders of these candidates."""
        if not (honest := honest & (candidates.level == ADDRESS)).any():
            return
        self.regulars.note(select(candidates.rows, np.repeat(honest, np.diff(candidates.starts))))
        entry, traffic_class = self._find(subject_keys(candidates.first_rows))[honest], candidates.traffic_class[honest]
        peak = _packed(candidates.rate[honest]) * (entry > 0)
        np.maximum.at(self._latest_peaks, (entry, traffic_class), peak)
        # Until there has been a day, the first minutes stand for all of it.
        if (is_young := self._means["seconds"][entry] < TRUSTED_AFTER).any():
            self._raise_peaks(entry, traffic_class, peak * is_young)

    def adopt(self, row: Rows, rate: float) -> None:
        """Take `rate` to be usual, at any time of day, for the address and class of this one row."""
        self._add(row, 0)
        if entry := self._find(subject_keys(row))[0]:
            means, traffic_class = self._means[entry], row["class"][0]
            seconds = max(means["seconds"], TRUSTED_AFTER)
            means["packets"] *= seconds / max(means["seconds"], 1)
            means["bytes"] = (means["bytes"] / max(means["seconds"], 1) + rate * row["length"][0]) * seconds
            means["packets"][traffic_class], means["seconds"] = rate * seconds, seconds
            self._raise_peaks(np.array([entry]), row["class"], _packed(np.array([rate])))

    def usual(self, subject: np.uint64) -> Usual:
        entry = self._means[self._entry[int(subject) >> (64 - SLOT_BITS)]]
        if entry["key"] != subject or entry["seconds"] < SHOWN_AFTER:
            return Usual()
        return Usual(float(entry["packets"].sum() / entry["seconds"]), float(8 * entry["bytes"] / entry["seconds"]))

    def usual_in(self, prefix: NetworkSet) -> Usual:
        table = self._means[: self._used]
        entries = table[prefix.contains(table["hi"], table["lo"]) & ~table["outbound"] & (table["seconds"] > 0)]
        if not len(entries) or entries["seconds"].max() < SHOWN_AFTER:
            return Usual()
        # Over one span for all, or each address that was seen once would count as always that busy.
        seconds, fade = entries["seconds"].max(), np.exp((entries["updated"] - self._clock) / MEMORY)
        packets, bits = entries["packets"].sum(axis=1) @ fade, 8 * entries["bytes"] @ fade
        return Usual(float(packets / seconds), float(bits / seconds))

    def usual_in_classes(self, rows: Rows) -> NDArray[np.float64]:
        """Usual packets a second to each row's destination in its class; 0 where too little has been learnt to show."""
        entry = self._find(address_subjects(rows["dst_hi"], rows["dst_lo"]))
        seconds = self._means["seconds"][entry]
        return np.where(
            seconds >= SHOWN_AFTER, self._means["packets"][entry, rows["class"]] / np.maximum(seconds, 1), 0
        )

    def past(self, candidates: Candidates) -> Past:
        """A prefix has none."""
        entry = self._find(subject_keys(candidates.first_rows)) * (candidates.level == ADDRESS)
        means, traffic_class = self._means, candidates.traffic_class
        seconds = np.maximum(means["seconds"][entry], 1, dtype=np.float64)
        usual = means["packets"][entry, traffic_class] / seconds
        peak = _unpacked(self._peaks[entry, self._part, traffic_class])
        rows, starts = candidates.rows, candidates.starts[:-1]
        regular = np.add.reduceat(rows["weight"] * self.regulars.holds(rows), starts) / candidates.packets
        bits = 8 * means["bytes"][entry] / seconds
        return Past(seconds >= SHOWN_AFTER, seconds >= TRUSTED_AFTER, usual, peak, bits, np.minimum(regular, 1))

    def normal_rows(self, before: float) -> Rows:
        rows = self._normal[: self._normal_added]
        return select(rows, rows["time"] < before)

    def dump(self) -> bytes:
        used = slice(1, self._used)
        return pack(Saved(self._clock, self._means[used], self._peaks[used], self.regulars.table))

    def load(self, state: bytes) -> None:
        saved = unpack(state)
        means = saved.means.copy()
        means["key"] = address_subjects(means["hi"], means["lo"], means["outbound"])
        entry = self._allot(means["key"])
        self._clock, self._means[entry], self._peaks[entry] = saved.clock, means, saved.peaks
        self.regulars.table[:] = saved.regulars

    def _find(self, subjects: Keys) -> NDArray[np.int32]:
        """The empty entry for a subject that has none."""
        entry = self._entry.take(slots(subjects, SLOT_BITS))
        return np.asarray(entry * (self._means["key"][entry] == subjects))

    def _allot(self, subjects: Keys) -> NDArray[np.int32]:
        """The entry of each subject's slot, which may be another subject's."""
        slot = slots(subjects, SLOT_BITS)
        if not (entry := self._entry.take(slot)).all():
            new = np.unique_counts(slot[entry == 0]).values
            self._entry[new] = self._used + np.arange(len(new))
            self._used += len(new)
            if self._used > len(self._means):
                # In doublings, which end at one for each slot, a wide network reaches its last size soon.
                size = 1 + (1 << (self._used - 2).bit_length())
                # In place, since a second copy of the largest would take 17 MB. No view of them outlives a call.
                for table in (self._means, self._peaks, self._latest_peaks):
                    table.resize((size, *table.shape[1:]), refcheck=False)
        return self._entry.take(slot)

    def _add(self, rows: Rows, seconds: float) -> None:
        """Fades each address's sums and adds a step's rows to them."""
        keys, first, owner = group(subject_keys(rows))
        cell = owner * CLASS_COUNT + rows["class"]
        packets = np.bincount(cell, rows["weight"], len(keys) * CLASS_COUNT).reshape(-1, CLASS_COUNT)
        octets = np.bincount(owner, rows["bytes"])
        entry = self._allot(keys)
        entries = self._means.take(entry)
        elapsed = self._clock - entries["updated"]
        fade = np.exp(-elapsed / MEMORY)
        mine = entries["key"] == keys
        if len(rivals := np.flatnonzero(~mine)):
            # A slot goes to the busier address, so a sweep of a million others displaces no real server.
            wins = rivals[packets[rivals].sum(axis=1) > entries["packets"][rivals].sum(axis=1) * fade[rivals]]
            fade[wins], elapsed[wins], mine[wins] = 0, seconds, True
            self._peaks[entry[wins]] = self._latest_peaks[entry[wins]] = entries["seconds"][wins] = 0
            examples = rows.take(first[wins])
            entries["key"][wins], entries["outbound"][wins] = keys[wins], examples["outbound"]
            entries["hi"][wins], entries["lo"][wins] = subject_addresses(examples)
        heaviest = rows["weight"].max()
        may_be_capped = np.bincount(owner, rows["weight"]) > 2 * FLOOR_OF_CLASS.min() * elapsed + heaviest
        if len(settled := np.flatnonzero((entries["seconds"] >= TRUSTED_AFTER) & may_be_capped)):
            # No step teaches more than twice what was usual, so it takes the mean an hour to treble.
            usual = entries["packets"][settled] / entries["seconds"][settled, None]
            peak = np.maximum(_unpacked(self._peaks[entry[settled], self._part]), FLOOR_OF_CLASS)
            # One sample stands for many packets, however quiet its address.
            most = 2 * np.maximum(usual, peak) * elapsed[settled, None] + heaviest
            taught = np.minimum(packets[settled], most)
            octets[settled] *= taught.sum(axis=1) / np.maximum(packets[settled].sum(axis=1), 1e-9)
            packets[settled] = taught
        entries["seconds"] = entries["seconds"] * fade - MEMORY * np.expm1(-elapsed / MEMORY)
        entries["packets"] = entries["packets"] * fade[:, None] + packets
        entries["bytes"] = entries["bytes"] * fade + octets
        entries["updated"] = self._clock
        self._means.put(entry[mine], select(entries, mine))

    def _raise_peaks(
        self, entry: NDArray[np.integer], traffic_class: NDArray[np.integer], peak: NDArray[np.uint8]
    ) -> None:
        self._peaks[entry, :, traffic_class] = np.maximum(self._peaks[entry, :, traffic_class], peak[:, None])

    def _follow_day(self, now: float) -> None:
        if (part := int(now % DAY * PARTS_OF_DAY // DAY)) != self._part and self._last_end is not None:
            faded = np.maximum(self._peaks[:, self._part], 2) - 2
            self._peaks[:, self._part] = np.maximum(faded, self._latest_peaks)
            self._latest_peaks[:] = 0
        self._part = part

    def _keep_normal(self, rows: Rows, seconds: float) -> None:
        stride = -(-len(rows) // min(_NORMAL_ROWS_A_SECOND * max(int(seconds), 1), _NORMAL_ROWS // 4))
        kept = rows.take(np.arange(self._normal_added % stride, len(rows), stride))
        kept["weight"] *= stride
        self._normal.put((self._normal_added + np.arange(len(kept))) % _NORMAL_ROWS, kept)
        self._normal_added += len(kept)


def _packed(rates: NDArray[np.float64]) -> NDArray[np.uint8]:
    return np.asarray(np.minimum(np.ceil(np.log2(1 + rates) * _STEPS), 255), np.uint8)


def _unpacked(peaks: NDArray[np.uint8]) -> NDArray[np.float64]:
    return _RATE_OF_PEAK.take(peaks)


def frozen_rows(rows: Rows, subjects: Sequence[np.uint64], networks: NetworkSet) -> Mask:
    frozen: Mask = np.zeros(len(rows), bool)
    if subjects:
        frozen = is_any(subject_keys(rows), tuple(set(map(int, subjects))))
    return frozen | networks.contains(*subject_addresses(rows)) if networks else frozen
