"""An incident as it is told to a customer or a manager: what happened, who was hurt, and what was done by whom."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from floodline_collector.incidents.detail import Detail
from floodline_collector.incidents.harm_words import what_fails, who_fails
from floodline_collector.mitigation.by_hand import bans_of
from floodline_collector.model.ban import Ban
from floodline_collector.model.finding import Finding, Harm
from floodline_collector.model.incident import Incident
from floodline_collector.store import Store
from floodline_common.text import count_of
from floodline_common.times import format_duration

# A flood on a prefix may bring thousands.
_BANS_TOLD = 30
_HARM: dict[Harm, str] = {
    "unknown": "No visitor or probe was measured throughout, so it is not known whether anybody was affected.",
    "absorbed": "The service kept working.",
    "link filling": "The network link came close to being full. No visitor was seen to fail.",
    "link full": "The network link was full, which slows or cuts off everybody behind it.",
    "host suffering": "The server was under pressure. No visitor was seen to fail.",
    "users affected": "Users reported trouble in public.",
    "degraded": "The service was degraded.",
    "down": "The service was down.",
}


class Step(NamedTuple):
    time: float
    who: str
    deed: str
    # A note's text and id.
    text: str = ""
    note: int = 0


def who_was_hurt(finding: Finding) -> str:
    sentences = [_HARM[finding.harm]]
    if finding.harmed:
        worst = finding.harmed[0]
        sentences.append(f"At its worst: {' and '.join(filter(None, (what_fails(worst), who_fails(worst))))}.")
    if finding.public:
        sentences.append(f"{count_of(finding.public.reporters, 'person', 'people')} posted about it.")
    return " ".join(sentences)


def bans_during(store: Store, incident: Incident) -> list[Ban]:
    """Its own and its parts', and those that an admin put on its target meanwhile."""
    finding = incident.finding
    last = max(finding.end, incident.mitigated_until or 0)
    on_target = store.bans.on_address(finding.target, since=finding.start)
    manual = [ban for ban in on_target if ban.incident is None and (incident.is_open or ban.start <= last)]
    return [*manual, *bans_of(store, incident), *store.bans.of_parts(incident.id)]


def steps(detail: Detail, bans: Sequence[Ban], now: float, *, internal: bool) -> list[Step]:
    """In the order in which they happened. Notes, and what scripts and routers said, are `internal`."""
    finding = detail.incident.finding
    wait = finding.detected - finding.start
    found = [
        Step(finding.detected, "Floodline", f"detected it {f'after {format_duration(wait)}' if wait else 'at once'}")
    ]
    found += [step for ban in bans[:_BANS_TOLD] for step in _of_ban(ban, now, internal)]
    if untold := bans[_BANS_TOLD:]:
        placed = sum(ban.placed for ban in untold)
        deed = f"weighed {count_of(len(untold), 'more ban or rule', 'more bans and rules')}, and placed {placed:,}"
        found.append(Step(max(ban.start for ban in untold), "Floodline", deed))
    found += [Step(action.time, action.author, action.deed) for action in detail.actions]
    if internal:
        found += [Step(note.time, note.author or "An admin", "wrote", note.text, note.id) for note in detail.notes]
    return sorted(found, key=lambda step: step.time)


def _of_ban(ban: Ban, now: float, internal: bool) -> Iterator[Step]:
    problem, fault = (f": {text}" if text and internal else "" for text in (ban.problem, ban.fault))
    what = f"a filter on {ban.address} for {ban.rule}" if ban.rule else f"a blackhole on {ban.address}"
    if ban.withheld:
        yield Step(ban.start, "Floodline", f"would have placed {what}, but {ban.withheld}")
        return
    if not ban.placed:
        trying = "is trying" if ban.is_wanted(now) else "tried"
        yield Step(ban.start, "Floodline", f"{trying} to place {what}{problem}")
        return
    yield Step(ban.start, "Floodline", f"placed {what}{'' if ban.rule else ', which cuts the address off'}")
    if ban.ended is not None:
        yield Step(ban.ended, "Floodline", f"lifted {what}{f': {ban.lifted}' if ban.lifted else ''}")
    elif ban.is_stuck(now):
        yield Step(ban.until, "Floodline", f"has failed to lift {what}{problem}")
    elif ban.fault:
        yield Step(now, "Floodline", f"finds that {what} is not in effect{fault}")
