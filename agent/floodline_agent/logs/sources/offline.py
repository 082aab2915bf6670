"""Reads whole log files, plain or compressed. Nothing is shed."""

import heapq
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import filterfalse, islice
from pathlib import Path

from floodline_agent.logs.parse.clocks import RequestClock
from floodline_agent.logs.parse.formats import MAX_LINE, Record, parse_in_log, parse_line
from floodline_agent.logs.parse.months import ENGLISH
from floodline_agent.logs.parse.templates import template_of
from floodline_agent.logs.parse.timestamps import Calendar
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.symptoms.classifier import LogClassifier
from floodline_agent.logs.witness import LogWitness
from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests, is_failure
from floodline_agent.requests.files import LogFile, judge_files
from floodline_agent.requests.read.built_in import looks_like_a_request
from floodline_agent.requests.read.reader import AccessReader, Pile
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Sighting
from floodline_common.text import count_of
from floodline_common.unpacking import BrokenPacking, as_text, open_input, why_unreadable
from floodline_proto.v1.conditions_pb2 import Condition

EVERY_ADDRESS = ("0.0.0.0/0", "::/0")

_NOT_LOGS = {
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\x4d\x3c\xb2\xa1|\xa1\xb2\x3c\x4d|\n\r\r\n": "a packet capture, not a log",
    rb'(?:\xef\xbb\xbf)?(?=[^\n]*\bcreated_at"?[:,;\r\n])(?=[^\n]*\btext"?[:,;\r\n])(?:\{|[\w",;]+\r?\n)': (
        "a file of posts, not a log"
    ),
}
_HEAD = 8192
_BLOCK = 1000
_SAMPLE = 200


def read_logs(
    tallies: Sequence[InputTally], settings: LogSettings, *, near: float | None, models: Path | None = None
) -> Iterator[Condition]:
    """The files as the logs of one host, which speak for every address. `near` helps to choose a missing year."""
    classifier = LogClassifier(models, settings.ignore)
    witness = LogWitness(settings, classifier, lambda host: EVERY_ADDRESS)
    if near is None and len(tallies) > 1:
        near = next(_dated_times(tallies), None)
    files = [
        LogFile(tally, _first_request(tally, settings, near) if len(tallies) > 1 else 0, blocks)
        for tally in tallies
        for blocks in [_read_into(witness, classifier, tally, settings, near)]
    ]
    requests = judge_files(files, Proxies(settings.trusted_proxies, settings.allow_clients), models)
    for condition in requests:
        condition.speaks_for[:] = EVERY_ADDRESS
    yield from heapq.merge(witness.drain(), requests, key=lambda condition: condition.start)


def _dated_times(tallies: Sequence[InputTally]) -> Iterator[float]:
    """Times from the first lines of those files that state their year. A pipe can be read only once."""
    for path in (tally.path for tally in tallies if tally.path.is_file()):
        for line in islice(_lines(InputTally(path, "logs")), 20):
            calendar = Calendar(None, None, None, time.time())
            if (moment := calendar.time_of(parse_line(line).stamp or "")) and not calendar.assumed_years:
                yield moment


def _first_request(tally: InputTally, settings: LogSettings, near: float | None) -> float:
    if not tally.path.is_file():
        return 0
    records = islice(read_records(InputTally(tally.path, "logs"), settings, near), 20)
    return next((moment for _, record, moment in records if record.request and moment), 0)


def _read_into(
    witness: LogWitness, classifier: LogClassifier, tally: InputTally, settings: LogSettings, near: float | None
) -> Iterator[Requests]:
    """Gives the file's requests a block at a time, and its other lines to `witness`."""
    untimed_symptoms = 0
    have_words: list[bool] = []

    def add(record: Record, moment: float | None) -> None:
        nonlocal untimed_symptoms
        if len(have_words) < _SAMPLE:
            have_words.append(bool(template_of(record.program, record.message)))
        if moment is None:
            untimed_symptoms += classifier.classify(record.program, record.message).symptom
        else:
            witness.add(record, moment)

    with tally.reading():
        yield from read_requests(tally, settings, near, add)
    if 10 * sum(have_words) < len(have_words) and not (tally.totals.get("requests") or tally.doubts):
        tally.doubts.append(
            "its lines hold no message that can be judged; give the log as its program wrote it, or export only the"
            " time and the message"
        )
    if untimed := tally.skipped["no time"]:
        tally.notes.append(
            f"{count_of(untimed, 'line')} with no date, {untimed_symptoms:,} of them symptoms, could not be placed "
            "in time (for the kernel's, use dmesg --time-format iso)"
        )


def read_requests(
    tally: InputTally,
    settings: LogSettings,
    near: float | None = None,
    other: Callable[[Record, float | None], None] = lambda record, moment: None,
) -> Iterator[Requests]:
    """`other` is given each line that is no request, with its time."""
    calendar, reader, clock = _calendar(tally, settings, near), AccessReader(settings.formats), RequestClock()
    pile, time_of = Pile(), lru_cache(1)(calendar.time_of)
    previous, borrowed, unread = None, 0, 0
    tally.totals["requests"] = 0
    for lines in _blocks(tally):
        blocks, others = reader.block(lines, calendar.time_of)
        for line in others:
            record = parse_in_log(line, reader)
            moment = time_of(record.stamp) if record.stamp else None
            # A line with no stamp continues the one before, as in a stack trace. The kernel's continue nothing.
            if record.stamp is None and record.program != "kernel" and previous is not None:
                moment = previous
                borrowed += 1
            if moment is None:
                tally.skipped["no time"] += 1
            elif moment != previous:
                previous = moment
                tally.saw_times(moment, moment)
            if record.request and moment is not None:
                pile.add(record.request, moment)
            else:
                other(record, moment)
                unread += looks_like_a_request(line)
        for requests in (*blocks, *pile.take()):
            requests.time[:] = list(map(clock.time_of, requests.time.tolist(), is_failure(requests.status).tolist()))
            tally.totals["requests"] += len(requests)
            tally.saw_times(float(requests.time.min()), float(requests.time.max()))
            previous = float(requests.time[-1])
            yield requests
    _note_assumptions(tally, calendar, settings, near)
    if borrowed:
        remarks = tally.doubts if borrowed > 0.95 * tally.records else tally.notes
        remarks.append(f"{count_of(borrowed, 'line')} with no timestamp took the time of the line before")
    if 2 * unread > tally.records:
        advice = "they do not fit --log-format" if settings.formats else "give the server's format with --log-format"
        tally.doubts.append(f"{count_of(unread, 'line')} seem to be requests, and could not be read as such; {advice}")


def read_records(
    tally: InputTally, settings: LogSettings, near: float | None
) -> Iterator[tuple[int, Record, float | None]]:
    """Each line that is not blank: its number, its parts, and its own time if it has one."""
    calendar, reader = _calendar(tally, settings, near), AccessReader(settings.formats)
    stamp, moment = None, None
    for number, line in enumerate(_lines(tally), 1):
        if not line.isspace():
            record = parse_in_log(line, reader)
            if record.stamp != stamp:
                stamp = record.stamp
                moment = calendar.time_of(stamp) if stamp else None
            yield number, record, moment
    _note_assumptions(tally, calendar, settings, near)


def _calendar(tally: InputTally, settings: LogSettings, near: float | None) -> Calendar:
    status = tally.path.stat()
    # A file's date says in which year it was last written, unless an archive or a build has zeroed it.
    written = status.st_mtime if stat.S_ISREG(status.st_mode) and status.st_mtime > 1e9 else time.time()
    return Calendar(settings.zone, settings.year, near, written, settings.day_first)


def _note_assumptions(tally: InputTally, calendar: Calendar, settings: LogSettings, near: float | None) -> None:
    if not tally.records:
        raise FloodlineError(f"{tally.path}: the file is empty")
    if calendar.doubtful_date:
        tally.doubts.append(
            f"{calendar.doubtful_date} may have the day or the month first; give --day-first or --month-first"
        )
    if calendar.assumed_years and settings.year is None:
        years = " and ".join(map(str, sorted(calendar.assumed_years)))
        reason = "the file's date" if near is None else "the other inputs"
        tally.notes.append(f"timestamps have no year: took {years}, going by {reason} (--year overrides)")
    if calendar.assumed_months:
        months = " and ".join(ENGLISH[month - 1].title() for month in sorted(calendar.assumed_months))
        tally.notes.append(f"a month's name differs in meaning between languages: took {months}, which is the nearer")
    if calendar.assumed_zones and settings.timezone is None:
        zones = " and ".join(sorted(calendar.assumed_zones))
        tally.notes.append(f"timestamps have no known zone: took this machine's, {zones} (--timezone overrides)")


def _blocks(tally: InputTally) -> Iterator[list[str]]:
    lines = filterfalse(str.isspace, _lines(tally))
    while block := list(islice(lines, _BLOCK)):
        yield block


def _lines(tally: InputTally) -> Iterator[str]:
    with open_input(tally.path, tally.progress) as source:
        try:
            head = source.peek(_HEAD)[:_HEAD]
            _refuse_other_kinds(tally.path, head)
            # A stray carriage return, which a client may send, must not begin a line.
            end = "\r" if b"\r" in head and b"\n" not in head else "\n"
            text = as_text(source, end)
            while line := text.readline(MAX_LINE):
                tally.records += not line.isspace()
                yield line
                while line and line[-1] != end:
                    line = text.readline(MAX_LINE)
        except BrokenPacking as error:
            if not tally.records:
                raise FloodlineError(f"{tally.path}: {error}") from None
            lines = count_of(tally.records, "line")
            tally.notes.append(Sighting(f"the {error.packing} file is cut off or damaged: read the first {lines}"))
    tally.progress(1)


def _refuse_other_kinds(path: Path, head: bytes) -> None:
    for signature, kind in _NOT_LOGS.items():
        if re.match(signature, head):
            raise FloodlineError(f"{path}: this is {kind}")
    if cause := why_unreadable(head):
        raise FloodlineError(f"{path}: this is {cause}" + ", not a log" * (":" not in cause))
