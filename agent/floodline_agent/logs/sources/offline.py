"""Reads whole log files, plain or compressed. Nothing is shed."""

import heapq
import math
import stat
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter
from pathlib import Path

import numpy as np

from floodline_agent.logs.parse.blocks import Block, LogReader, OrdinaryShapes
from floodline_agent.logs.parse.clocks import RequestClock
from floodline_agent.logs.parse.formats import Record, parse_line
from floodline_agent.logs.parse.months import ENGLISH
from floodline_agent.logs.parse.templates import template_of
from floodline_agent.logs.parse.timestamps import Calendar, Times
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.whole_file import lines_of
from floodline_agent.logs.symptoms.classifier import LogClassifier
from floodline_agent.logs.witness import LogWitness
from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests, is_failure
from floodline_agent.requests.files import LogFile, judge_files
from floodline_agent.requests.read.built_in import looks_like_a_request
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.text import count_of
from floodline_proto.v1.conditions_pb2 import Condition

EVERY_ADDRESS = ("0.0.0.0/0", "::/0")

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
    for condition in heapq.merge(witness.drain(), requests, key=attrgetter("start")):
        if not condition.speaks_for:
            condition.speaks_for[:] = EVERY_ADDRESS
        yield condition


def _dated_times(tallies: Sequence[InputTally]) -> Iterator[float]:
    """Times from the first lines of those files that state their year. A pipe can be read only once."""
    for path in (tally.path for tally in tallies if tally.path.is_file()):
        for line in islice(lines_of(InputTally(path, "logs")), 20):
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
    with tally.reading():
        for block, times in _timed_blocks(tally, settings, near, OrdinaryShapes(witness.is_ordinary)):
            sample = islice(block.records.values(), _SAMPLE - len(have_words))
            have_words += [bool(template_of(record.program, record.message)) for record in sample]
            for record, moment in zip(block.records.values(), times[list(block.records)].tolist(), strict=True):
                if math.isnan(moment):
                    untimed_symptoms += classifier.classify(record.program, record.message).symptom
                else:
                    witness.add(record, moment)
            ordinary = times[block.ordinary]
            witness.add_ordinary(ordinary[~np.isnan(ordinary)])
            if len(block.requests):
                yield block.requests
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


def read_requests(tally: InputTally, settings: LogSettings, near: float | None = None) -> Iterator[Requests]:
    return (block.requests for block, _ in _timed_blocks(tally, settings, near, None) if len(block.requests))


def _timed_blocks(
    tally: InputTally, settings: LogSettings, near: float | None, ordinary: OrdinaryShapes | None
) -> Iterator[tuple[Block, Times]]:
    """Each with the times of its lines. Its requests have theirs, and those with none are left out."""
    calendar, reader, clock = _calendar(tally, settings, near), LogReader(settings.formats, ordinary), RequestClock()
    previous, borrowed, unread = math.nan, 0, 0
    tally.totals["requests"] = 0
    every_line = lines_of(tally)
    while lines := list(islice(every_line, _BLOCK)):
        block = reader.block(lines)
        times, requests, places = calendar.times_of(block.stamps), block.requests, block.request_places
        # A line with no stamp continues the one before, as in a stack trace. The kernel's continue nothing.
        latest = _latest(times, previous)
        unstamped = [place for place, one in block.records.items() if one.stamp is None and one.program != "kernel"]
        unstamped += [place for place in places[np.isnan(times[places])].tolist() if not block.stamps[place]]
        times[unstamped], previous = latest[unstamped], float(latest[-1])
        borrowed += int(np.isfinite(times[unstamped]).sum())
        unread += sum(looks_like_a_request(lines[place]) for place in block.records)
        requests.time = times[places] = clock.times_of(times[places], is_failure(requests.status))
        if untimed := len(requests) + len(block.ordinary) + len(block.records) - int(np.isfinite(times).sum()):
            tally.skipped["no time"] += untimed
            block.requests = requests[np.isfinite(requests.time)]
        if np.isfinite(times).any():
            tally.saw_times(float(np.nanmin(times)), float(np.nanmax(times)))
        tally.totals["requests"] += len(block.requests)
        yield block, times
    _note_assumptions(tally, calendar, settings, near)
    if borrowed:
        remarks = tally.doubts if borrowed > 0.95 * tally.records else tally.notes
        remarks.append(f"{count_of(borrowed, 'line')} with no timestamp took the time of the line before")
    if 2 * unread > tally.records:
        advice = "they do not fit --log-format" if settings.formats else "give the server's format with --log-format"
        tally.doubts.append(f"{count_of(unread, 'line')} seem to be requests, and could not be read as such; {advice}")


def _latest(times: Times, earlier: float) -> Times:
    """For each line, the last time that was known by then."""
    return np.append(earlier, times)[np.maximum.accumulate(np.isfinite(times) * np.arange(1, len(times) + 1))]


def read_records(
    tally: InputTally, settings: LogSettings, near: float | None
) -> Iterator[tuple[int, Record, float | None]]:
    """Each line that is not blank: its number, its parts, and its own time if it has one."""
    calendar, reader = _calendar(tally, settings, near), LogReader(settings.formats)
    stamp, moment = None, None
    for number, line in enumerate(lines_of(tally), 1):
        if line.strip():
            record = reader.line(line)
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
