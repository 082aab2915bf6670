"""The requests of whole files. Files of the same time are read side by side, so that a flood over several is one."""

import heapq
from collections.abc import Iterator, Sequence, Set
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests
from floodline_agent.requests.flood.features import Forest
from floodline_agent.requests.site import Crowd
from floodline_agent.requests.witness import RequestWitness
from floodline_common.inputs import InputTally, Sighting
from floodline_common.text import count_of
from floodline_common.times import format_duration, format_time
from floodline_proto.v1.conditions_pb2 import Condition

# So many lines may be out of order, or so many characters if they are very long.
_MOST_WAITING, _MOST_CHARACTERS = 40_000, 40_000_000
_MOST_OPEN = 64

# A condition's start and its bytes. A day has thousands, and a message takes ten times the room.
_Packed = tuple[float, bytes]


class LogFile(NamedTuple):
    tally: InputTally
    # The time of its first request, or 0 if that is not known. It is not opened before its time.
    first: float
    blocks: Iterator[Requests]


def judge_files(files: Sequence[LogFile], proxies: Proxies, models: Path | None) -> Iterator[Condition]:
    """In order of time. Leaves notes of surges, and of a proxy that is not trusted."""
    witness = RequestWitness(Forest(models).score, proxies)
    packed: list[_Packed] = []
    for requests in _in_turns(files):
        witness.add(requests)
        width = sum(map(len, requests.text[::50].ravel().tolist())) / len(requests.text[::50])
        if witness.waiting > min(_MOST_WAITING, _MOST_CHARACTERS / (1 + width)):
            packed += _packed(witness.judge_older_half())
    packed += _packed(witness.judge())
    for opening in witness.openings():
        _tally_at(files, opening.start).notes.append(
            Sighting(
                f"the log begins with {opening.usual_rate:,.0f} requests a second that are alike, go on and are served;"
                " they are taken for the usual. If they are not, give the log from before they began too"
            )
        )
    if witness.crowds:
        largest = max(witness.crowds, key=lambda crowd: crowd.peak_rate * crowd.busy_seconds)
        _tally_at(files, largest.start).notes.append(_surge_note(largest, len(witness.crowds)))
    if fronts := witness.fronts():
        files[0].tally.notes.append(_front_note(fronts, proxies))
    return _unpacked(sorted(packed, key=itemgetter(0)), {(one.site, one.start) for one in witness.openings()})


def _packed(conditions: Sequence[Condition]) -> list[_Packed]:
    return [(condition.start, condition.SerializeToString()) for condition in conditions]


def _unpacked(packed: Sequence[_Packed], taken_back: Set[tuple[str, float]]) -> Iterator[Condition]:
    """Without the floods that are taken back, each named by its site and its start."""
    for _, message in packed:
        condition = Condition.FromString(message)
        floods = condition.requests.floods if taken_back else []
        for place in reversed(range(len(floods))):
            if (floods[place].site, floods[place].since) in taken_back:
                del floods[place]
        yield condition


def _in_turns(files: Sequence[LogFile]) -> Iterator[Requests]:
    """Always from the file that is furthest behind."""
    unopened = sorted(range(len(files)), key=lambda number: (files[number].first, number), reverse=True)
    reached: list[tuple[float, int]] = []
    while reached or unopened:
        is_due = unopened and (
            not reached or (files[unopened[-1]].first <= reached[0][0] and len(reached) < _MOST_OPEN)
        )
        number = unopened.pop() if is_due else heapq.heappop(reached)[1]
        if (requests := next(files[number].blocks, None)) is not None:
            heapq.heappush(reached, (float(requests.time[-1]), number))
            yield requests


def _tally_at(files: Sequence[LogFile], moment: float) -> InputTally:
    tallies = [file.tally for file in files if file.tally.totals.get("requests")]
    return next((one for one in tallies if (one.first or 0) - 1 <= moment <= (one.last or 0)), tallies[0])


def _front_note(fronts: Sequence[str], proxies: Proxies) -> str:
    advice = (
        "the lines name none of them. Log X-Forwarded-For; if it is logged, give the server's format with --log-format"
        if all(map(proxies.is_trusted, fronts))
        else "if that is your proxy, give --trusted-proxy to see the clients behind it"
    )
    return f"{' and '.join(fronts[:2])}{' and others' * (len(fronts) > 2)} passed on many clients' requests: {advice}"


def _surge_note(largest: Crowd, count: int) -> str:
    which = (
        "a surge of requests that is no flood" if count == 1 else f"{count_of(count, 'surge')} of requests, no flood"
    )
    return Sighting(
        f"{which}{'; the largest' * (count > 1)}{f' on {largest.site}' if largest.site else ''} at"
        f" {format_time(largest.start)}, for {format_duration(largest.end + 1 - largest.start)},"
        f" up to {largest.peak_rate:,} a second where {largest.usual_rate:,.1f} are usual"
    )
