"""Decides what a destination is to be told, from how things stand and what it was told before.

Nothing here follows events, so a restart or a takeover can neither miss one nor see one twice.
"""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

from floodline_collector.alerts import ban_news, storms
from floodline_collector.alerts.blind_spots import BlindSpot
from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.incidents.describe import because, headline, incident_summary
from floodline_collector.model.alert import Alert, Concern, Event, is_worse, new_alert, new_key, seconds_of, some_of
from floodline_collector.model.ban import Ban
from floodline_collector.model.finding import LEVEL_FLOORS
from floodline_collector.model.incident import Incident
from floodline_collector.model.silence import Silence, is_silenced
from floodline_common.text import count_of
from floodline_common.times import MINUTE, format_time
from floodline_proto.reports import QUIET_PERIOD

REMINDER_PERIOD = MINUTE
# Agents that are cut off at one moment were last heard up to this far apart.
_TOGETHER = 1.5 * QUIET_PERIOD
_REMINDERS_PER_PASS = 500
# It ends the subject of a storm that a crowd has made.
_OF_CROWD = "-crowd"


@dataclass(frozen=True)
class Unheard:
    """An agent's silence, however short."""

    name: str
    since: float
    services: Sequence[str]


@dataclass(frozen=True)
class Situation:
    now: float
    # Those that there may be something new to tell of, those that have bans, and whatever they were merged into.
    incidents: Mapping[int, Incident] = field(default_factory=dict)
    # Those that a destination believes open, and that the store does not have.
    missing: Collection[int] = ()
    open_incidents: Collection[Incident] = ()
    # The ids of those whose agents report a crowd of targets.
    crowd: Set[int] = frozenset()
    # The live ones, those that a destination believes in force, and those that ended before any alert told of them.
    bans: Sequence[Ban] = ()
    # Those that it is time to tell of.
    withheld: Sequence[Ban] = ()
    agents: Sequence[Unheard] = ()
    # By subject.
    blind_spots: Mapping[str, BlindSpot] = field(default_factory=dict)
    # Since when agents could have been heard: a collector's own downtime is not their silence.
    listening_since: float = 0
    # Those in force.
    silences: Sequence[Silence] = ()


def ids_of(kind: Literal["incident", "banned"], open_alerts: Mapping[str, Alert]) -> list[int]:
    return [int(subject.removeprefix(f"{kind}-")) for subject in open_alerts if subject.startswith(f"{kind}-")]


class Plan:
    """`alerts` are to be sent, and then `open` is what the destination knows to be open, by subject."""

    def __init__(
        self, settings: AlertSettings, destination: Destination, open_before: Mapping[str, Alert], situation: Situation
    ) -> None:
        self._news: list[storms.News] = []
        self.open = dict(open_before)
        # The ids of the alerts that may wait for all others.
        self.in_crowd: set[str] = set()
        # Thousands of incidents may be open, and most steps have nothing to do with them.
        self._others = {subject: alert for subject, alert in open_before.items() if not subject.startswith("incident-")}
        self._settings, self._destination, self._situation = settings, destination, situation
        self._close_incidents()
        self._raise_incidents()
        self._follow_bans()
        self._close_withheld()
        self._raise_withheld()
        self._follow_agents()
        self._follow_blind_spots()
        self._follow_hook()
        if destination.channel == "alertmanager":
            self._remind()
        alerts = self._in_storms() if destination.channel == "apprise" else [alert for _, alert in self._news]
        self.alerts = [alert for alert in alerts if destination.follow_ups or alert.event in ("open", "reminder")]

    def _in_storms(self) -> list[Alert]:
        """A crowd has storms of its own, or another agent's flood would wait for their next message."""
        keys = {alert.key for subject, alert in self._others.items() if subject.endswith(_OF_CROWD)}
        keys |= {alert.key for _, alert in self._news if alert.id in self.in_crowd and alert.event == "open"}
        before, self.open, alerts = self.open, {}, []
        for of_crowd in (False, True):
            news = [one for one in self._news if (one.alert.key in keys) == of_crowd]
            part = {subject: alert for subject, alert in before.items() if (alert.key in keys) == of_crowd}
            alerts += storms.gather(self._destination, news, part, self._situation.now)
            for subject in part.keys() - before.keys() if of_crowd else ():
                part[subject + _OF_CROWD] = part.pop(subject)
            self.open |= part
        return alerts

    def _close_incidents(self) -> None:
        for subject in (f"incident-{number}" for number in self._situation.missing):
            if subject in self.open:
                self._close(subject, self.open[subject])
        for incident in self._situation.incidents.values():
            if (subject := f"incident-{incident.id}") not in self.open:
                continue
            if incident.merged_into is not None:
                self._hand_on(subject, incident)
            elif not incident.is_open:
                prefix = "False alarm" if incident.ruling == "false alarm" else "Ended"
                self._close(subject, self._about(incident, f"{prefix}: "))

    def _hand_on(self, subject: str, incident: Incident) -> None:
        """What was one page stays one: the incident that it became takes it over, unless that has its own."""
        heir = incident
        while heir.merged_into is not None:
            heir = self._situation.incidents[heir.merged_into]
        if f"incident-{heir.id}" not in self.open and heir.is_open:
            self.open[f"incident-{heir.id}"] = self.open.pop(subject)
        elif not heir.is_open:
            self._close(subject, self._about(heir, "Ended: "))
        else:
            self._close_quietly(subject, self._about(incident, f"Now part of incident {heir.id}: "))

    def _raise_incidents(self) -> None:
        destination = self._destination
        for incident in self._situation.incidents.values():
            finding, subject = incident.finding, f"incident-{incident.id}"
            if not incident.is_open or incident.merged_into is not None or not self._wants([finding.service]):
                continue
            if is_silenced(finding, self._situation.silences):
                continue
            if told := self.open.get(subject):
                if is_worse(finding, told):
                    self._tell(subject, self._about(incident), "escalation")
            elif (
                finding.kind in destination.kinds
                and finding.severity >= LEVEL_FLOORS[destination.min_level]
                and finding.end - finding.start >= destination.min_duration
            ):
                self._tell(subject, self._about(incident), "open")

    def _follow_bans(self) -> None:
        """A ban is open from when the hook takes it until the hook takes its `unban`."""
        bans = {ban.id: ban for ban in self._situation.bans if ban.placed}
        for number in set(ids_of("banned", self._others)) - bans.keys():
            self._close(f"banned-{number}", self.open[f"banned-{number}"])
        for ban in bans.values():
            subject = f"banned-{ban.id}"
            if subject not in self.open and (ban.ended is None or ban.unannounced) and self._wants_ban(ban):
                self._tell(subject, self._with_incident(ban_news.placed(ban), ban), "open")
            if subject in self.open and ban.ended is not None:
                self._close(subject, self._with_incident(ban_news.lifted(ban), ban))

    def _close_withheld(self) -> None:
        """It is open while any of its addresses is under attack with no ban."""
        pages = {subject: alert for subject, alert in self._others.items() if subject.startswith("withheld-")}
        if not pages:
            return
        findings = (incident.finding for incident in self._situation.open_incidents if incident.merged_into is None)
        exposed = {finding.target for finding in findings if finding.kind == "attack" and not finding.outbound}
        exposed -= {ban.key for ban in self._situation.bans if ban.placed and ban.ended is None}
        for subject, alert in pages.items():
            if alert.ban and exposed.isdisjoint(alert.ban.addresses):
                self._close_quietly(subject, ban_news.settled(alert, alert.ban))

    def _raise_withheld(self) -> None:
        by_reason = defaultdict(list)
        for ban in filter(self._wants_ban, self._situation.withheld):
            by_reason[ban_news.why_withheld(ban)].append(ban)
        for bans in by_reason.values():
            concern = ban_news.withheld(bans)
            if len(bans) == 1:
                concern = self._with_incident(concern, bans[0])
            self._tell(f"withheld-{bans[0].id}", concern, "open")

    def _follow_agents(self) -> None:
        now, limit = self._situation.now, self._settings.silent_after
        groups = {subject: alert for subject, alert in self._others.items() if alert.kind == "silent-agents"}
        untold = {agent.name: agent for agent in self._situation.agents}
        for subject, alert in groups.items():
            named = alert.agents or {}
            still_silent = [n for n, since in named.items() if n in untold and format_time(untold[n].since) == since]
            for name in still_silent:
                del untold[name]
            if not still_silent:
                self._close(subject, _agents_concern(named, "No longer silent: {names}", alert.url))
        if "silent-agents" not in self._destination.kinds or now - self._situation.listening_since < limit:
            return
        wanted = [agent for agent in untold.values() if self._wants(agent.services, agent.name)]
        if wanted and (first := min(agent.since for agent in wanted)) <= now - limit:
            latest = now - max(limit - _TOGETHER, limit / 2)
            lost = {agent.name: format_time(agent.since) for agent in wanted if agent.since <= latest}
            summary = f"{count_of(len(lost), 'agent')} silent since {format_time(int(first))}: {{names}}"
            subject = "agents-" + hashlib.sha256(repr(lost).encode()).hexdigest()[:12]
            self._tell(subject, _agents_concern(lost, summary, self._link("agents")), "open")

    def _follow_blind_spots(self) -> None:
        spots, due = self._situation.blind_spots, self._situation.now - self._settings.silent_after
        for subject, told in self._others.items():
            if told.source and subject not in spots:
                summary = f"No longer blind: {told.source.label} works, or is watched no more"
                self._close(subject, told.model_copy(update={"summary": summary}))
        if "blind" not in self._destination.kinds:
            return
        for subject, spot in spots.items():
            is_news = spot.is_evident and spot.since <= due and subject not in self.open
            if is_news and self._wants(spot.services, spot.source.agent):
                concern = Concern(
                    kind="blind",
                    # Posts only ever add to what the agents see.
                    level="high" if spot.source.agent else "medium",
                    summary=f"Blind since {format_time(int(spot.since))}: {spot.source}",
                    service=spot.services[0] if len(spot.services) == 1 else None,
                    url=self._link("agents"),
                    source=spot.source,
                )
                self._tell(subject, concern, "open")

    def _follow_hook(self) -> None:
        """One alert however many bans fail. No silence holds it back: an address may be left cut off."""
        failing = [ban for ban in self._situation.bans if (ban.problem or ban.fault) and ban.ended is None]
        if failing and "ban-hook" not in self.open and "ban-hook" in self._destination.kinds:
            self._tell("ban-hook", ban_news.failing(failing), "open")
        elif not failing and "ban-hook" in self.open:
            self._close("ban-hook", Concern(kind="ban-hook", level="critical", summary="Mitigation no longer fails"))

    def _remind(self) -> None:
        ages = ((abs(self._situation.now - seconds_of(told.time)), subject) for subject, told in self.open.items())
        for _, subject in heapq.nlargest(_REMINDERS_PER_PASS, (one for one in ages if one[0] >= REMINDER_PERIOD)):
            self._tell(subject, self.open[subject], "reminder")

    def _wants(self, services: Sequence[str], agent: str | None = None) -> bool:
        only, silences = self._destination.services, self._situation.silences
        if any(silence.covers_agent(agent) for silence in silences):
            return False
        silenced = {silence.service for silence in silences}
        return any(name not in silenced and (not only or name in only) for name in services)

    def _wants_ban(self, ban: Ban) -> bool:
        """Whatever the level, and through a silence. A ban made by hand has no service, and may concern any."""
        only = self._destination.services
        return "ban" in self._destination.kinds and (not only or ban.service is None or ban.service in only)

    def _tell(self, subject: str, concern: Concern, event: Event) -> None:
        now, told = self._situation.now, self.open.get(subject)
        key = told.key if told else new_key(subject, now)
        self.open[subject] = new_alert(concern, event, key, now, told.opened if told else None)
        if told and told.id == storms.UNTOLD:
            self.open[subject] = self.open[subject].model_copy(update={"id": storms.UNTOLD})
        family, _, number = subject.partition("-")
        if family == "incident" and int(number) in self._situation.crowd:
            self.in_crowd.add(self.open[subject].id)
        self._news.append(storms.News(subject, self.open[subject]))

    def _close(self, subject: str, concern: Concern) -> None:
        self._tell(subject, concern, "close")
        del self.open[subject]

    def _close_quietly(self, subject: str, concern: Concern) -> None:
        if self._destination.is_chat:
            del self.open[subject]
        else:
            self._close(subject, concern)

    def _with_incident(self, concern: Concern, ban: Ban) -> Concern:
        if (incident := self._situation.incidents.get(ban.incident or 0)) is None:
            return concern
        about = self._about(incident)
        return concern.model_copy(update={"url": about.url, "incident": about.incident})

    def _about(self, incident: Incident, prefix: str = "") -> Concern:
        finding = incident.finding
        return Concern(
            kind=finding.kind,
            level=finding.level,
            summary=prefix
            + headline(finding)
            + ("" if prefix else because(finding.traffic.reasons if finding.traffic else ())),
            service=finding.service,
            target=finding.target or None,
            url=self._link(f"incidents/{incident.id}"),
            incident=incident_summary(incident, self._situation.now),
        )

    def _link(self, path: str) -> str | None:
        return f"{self._settings.page_url.rstrip('/')}/{path}" if self._settings.page_url else None


def _agents_concern(agents: dict[str, str], summary: str, url: str | None) -> Concern:
    names = some_of(sorted(agents))
    return Concern(kind="silent-agents", level="high", summary=summary.format(names=names), url=url, agents=agents)
