"""What an analysis looked at, and what it could not. "No incidents" is worth no more than that."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from floodline_common.inputs import BUSIEST, InputTally, Kind, Peak, Repeat, Sighting
from floodline_common.text import count_of, format_bit_rate
from floodline_common.times import HOUR, format_duration, format_time
from floodline_proto.v1.report_pb2 import Report

NOUNS: dict[Kind, str] = {"packets": "frame", "flows": "flow record", "logs": "line", "posts": "post"}
_MOST_TARGETS = 1000
# By the words of the commonest reason for skipping, and else by the kind of file.
_ADVICE = {
    "snap length": "capture the exports again with tcpdump -s 0",
    "end of the IP header": "capture again with a longer snap length, such as tcpdump -s 128",
    "not IP": "capture where the traffic is IP, and not encrypted at the link",
    "link type": "capture on an Ethernet or IP interface, or with tcpdump -i any",
    "template": "give the capture that holds the exporter's templates as well",
    "fragment missing": "capture by the exporter's address, since a filter on the port loses fragments",
    "not supported": "export sFlow v5, NetFlow v5 or v9, or IPFIX",
    "counts": "have the exporter include packet and byte counts",
    "syntax": "give the file as its program wrote it",
    "packets": "check that the capture is whole",
    "flows": "check that the records have times, addresses and a protocol",
    "logs": "write the log with full dates, as journalctl -o short-iso and dmesg --time-format iso do",
    "posts": "name the right columns with --time-column and --text-column",
}


@dataclass
class Coverage:
    tallies: Sequence[InputTally]
    # How many files in a folder nothing read.
    passed_over: int = 0
    # By target, and whether its traffic is outbound.
    peaks: dict[tuple[str, bool], Peak] = field(default_factory=dict)

    def watch(self, reports: Iterable[tuple[str, Report]]) -> Iterator[tuple[str, Report]]:
        """Reports only estimate the rate to a target that is not under attack. The tallies have its exact count."""
        for name, report in reports:
            for seen in (target for evidence in report.packets for target in evidence.targets if target.attack):
                self._note((seen.target, seen.outbound), Peak(seen.packets_per_second, seen.bits_per_second))
            if len(self.peaks) > _MOST_TARGETS:
                self.peaks = self._busiest(_MOST_TARGETS // 4)
            yield name, report
        for tally in self.tallies:
            for address, peak in tally.peaks.items():
                self._note((address, False), peak)

    def _note(self, key: tuple[str, bool], peak: Peak) -> None:
        self.peaks[key] = peak.or_higher(self.peaks.get(key))

    def doubts(self) -> list[str]:
        """Why finding nothing would be no all-clear."""
        return self._once_each(lambda tally: (*tally.doubts, *_unused(tally)))

    def notes(self) -> list[str]:
        return self._once_each(lambda tally: tally.notes)

    def sightings(self) -> list[str]:
        return self._once_each(lambda tally: (note for note in tally.notes if isinstance(note, Sighting)))

    def _once_each(self, remarks_of: Callable[[InputTally], Iterable[str]]) -> list[str]:
        """A remark that many files share is given once."""
        paths: defaultdict[str, list[Path]] = defaultdict(list)
        for tally in self.tallies:
            for remark in remarks_of(tally):
                paths[remark].append(tally.path)
        return [f"{one}{f' and {len(more):,} more' if more else ''}: {text}" for text, (one, *more) in paths.items()]

    def summary(self) -> dict[str, Any]:
        spans = _spans(self.tallies)
        return {
            "first": format_time(min(spans)[0]) if spans else None,
            "last": format_time(max(last for _, last in spans)) if spans else None,
            "requests": sum(tally.totals.get("requests", 0) for tally in self.tallies),
            "busiest": [
                {"target": target, "outbound": outbound, **{name: round(rate) for name, rate in peak._asdict().items()}}
                for (target, outbound), peak in self._busiest(BUSIEST).items()
            ],
        }

    def sentences(self) -> Iterator[str]:
        for kind, noun in NOUNS.items():
            if spans := _spans(tallies := [tally for tally in self.tallies if tally.kind == kind]):
                first, last = min(spans)[0], max(last for _, last in spans)
                requests = sum(tally.totals.get("requests", 0) for tally in tallies)
                yield (
                    f"Looked at {count_of(sum(tally.records for tally in tallies), noun)}"
                    + (f", {requests:,} of them requests," if kind == "logs" else "")
                    + f" from {format_time(int(first))} to {format_time(int(last))} ({format_duration(last - first)})."
                )
        if self.passed_over and _spans(self.tallies):
            yield f"Did not look at {count_of(self.passed_over, 'file')} of no known kind."
        for (target, outbound), (packets, bits) in self._busiest(BUSIEST).items():
            way = "from" if outbound else "to"
            yield f"Traffic {way} {target} peaked at {packets:,.0f} packets/s and {format_bit_rate(bits)}."
        yield from (f"{sighting}." for sighting in self.sightings())

    def _busiest(self, count: int) -> dict[tuple[str, bool], Peak]:
        """By packets, and the one with the most bits."""
        by_packets = sorted(self.peaks, key=lambda key: -self.peaks[key].packets_per_second)[:count]
        by_bits = sorted(self.peaks, key=lambda key: -self.peaks[key].bits_per_second)[:1]
        return {key: self.peaks[key] for key in by_packets + by_bits}


def _spans(tallies: Iterable[InputTally]) -> list[tuple[float, float]]:
    return [(tally.first, tally.last) for tally in tallies if tally.first is not None and tally.last is not None]


def _unused(tally: InputTally) -> Iterator[str]:
    faults = {reason: count for reason, count in tally.skipped.items() if not isinstance(reason, Repeat)}
    if 2 * (unused := sum(faults.values())) > tally.records and not tally.refusal:
        reason = max(faults, key=faults.__getitem__)
        advice = next((advice for words, advice in _ADVICE.items() if words in reason), _ADVICE[tally.kind])
        share = "none" if tally.first is None else "little" if unused > 0.9 * tally.records else "less than half"
        yield f"{share} of it could be used (skipped {faults[reason]:,} {reason}); {advice}"


def overlap_warnings(tallies: Sequence[InputTally], window: float) -> list[str]:
    """One for each input that shares no time with any input of another kind, and so cannot bear witness for it."""
    spans = {kind: found for kind in NOUNS if (found := _spans(one for one in tallies if one.kind == kind))}
    edges = {kind: list(map(sorted, zip(*found, strict=True))) for kind, found in spans.items()}

    def count_near(kind: Kind, first: float, last: float, own: Kind) -> int:
        # Files of one kind that follow one another are a rotated set, which is no surprise.
        slack = HOUR if kind == own else window
        if "posts" in (kind, own):
            # It brings pydantic, for which calm logs need not wait.
            from floodline_collector.model.signal import COMPLAINT_LAG

            slack = max(slack, COMPLAINT_LAG)
        starts, ends = edges[kind]
        return bisect_right(starts, last + slack) - bisect_left(ends, first - slack) - (kind == own)

    return [
        f"{tally.path} ({format_time(first)} to {format_time(last)}) does not overlap the other inputs in time,"
        " so it was judged on its own"
        for tally in (tallies if sum(map(len, spans.values())) > 1 else ())
        for first, last in _spans([tally])
        if not any(count_near(kind, first, last, tally.kind) for kind in spans.keys() - {tally.kind} or spans)
    ]
