"""From files to the reports that an agent would send. It needs no store."""

from collections.abc import Iterable, Iterator, Sequence

from floodline_agent.offline import FileOptions, judge_files
from floodline_collector.runtime.coverage import Coverage
from floodline_common.inputs import InputTally
from floodline_common.text import count_of
from floodline_common.times import format_time
from floodline_proto.v1.packets_pb2 import PacketEvidence
from floodline_proto.v1.report_pb2 import Report


def reports_of(coverage: Coverage, options: FileOptions) -> Iterator[tuple[str, Report]]:
    """Each with the name that stands in for its agent's. Nothing is read before the first is asked for."""
    tallies = coverage.tallies
    yield from coverage.watch(_noting_cuts(judge_files(tallies, options), tallies))
    if tallies[0].refusal and all(tally.refusal for tally in tallies):
        raise tallies[0].refusal


def _noting_cuts(reports: Iterable[tuple[str, Report]], tallies: Sequence[InputTally]) -> Iterator[tuple[str, Report]]:
    """Passes the reports on, and then leaves a note of the most targets that a cap cut from one."""
    worst = PacketEvidence()
    for name, report in reports:
        worst = max([worst, *report.packets], key=lambda evidence: evidence.targets_cut)
        yield name, report
    if worst.targets_cut:
        traffic = [tally for tally in tallies if tally.kind in ("packets", "flows")]
        tally = next((t for t in traffic if (t.first or 0) <= worst.end and worst.start <= (t.last or 0)), traffic[0])
        tally.notes.append(
            f"a cap cut about {count_of(worst.targets_cut, 'suspect target')} at {format_time(int(worst.end))},"
            " so victims may be missing: analyse the networks in parts with --protect"
        )
