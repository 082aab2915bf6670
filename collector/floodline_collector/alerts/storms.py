"""Many alerts at once, as one message for the people who read chat and carry pagers.

Each member of a storm stays among the open alerts, under the storm's key, so a restart loses none of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from floodline_collector.alerts.settings import Destination
from floodline_collector.model.alert import Alert, Concern, Event, is_worse, new_alert, new_key, seconds_of, some_of
from floodline_collector.model.finding import LEVEL_FLOORS
from floodline_common.text import count_of
from floodline_common.times import MINUTE

MOST_SINGLES = 3
"""More openings than this within a minute are a storm."""

# An opening that follows the last by more than this is a lone one, whatever came before.
_LULL = 10
_SHORTEST_PAUSE, _LONGEST_PAUSE = 5, MINUTE
# A page that was acknowledged must not swallow new victims for ever.
_JOINED_FOR = 15 * MINUTE
# In place of the id of a member that no message has told of yet.
UNTOLD = ""
# By how their subjects begin.
_NOUNS = {"incident": "incident", "banned": "ban", "blind": "blind spot"}


class News(NamedTuple):
    subject: str
    alert: Alert


def gather(destination: Destination, news: Sequence[News], open_alerts: dict[str, Alert], now: float) -> list[Alert]:
    """The messages that `news` comes to. It brings `open_alerts`, which already holds the news, up to date."""
    for family in _NOUNS:
        news = _Family(family, destination, open_alerts, now).gather(news)
    return [alert for _, alert in news]


class _Family:
    """The alerts that may share a storm: incidents, bans or blind spots."""

    def __init__(self, name: str, destination: Destination, open_alerts: dict[str, Alert], now: float) -> None:
        self._name, self._destination, self._open, self._now = name, destination, open_alerts, now
        self._storms = {a.key: subject for subject, a in open_alerts.items() if subject.startswith(f"storm-{name}-")}

    def gather(self, news: Sequence[News]) -> list[News]:
        openings = [one for one in news if self._holds(one.subject) and one.alert.event == "open"]
        gathered = []
        if openings and self._destination.channel == "apprise" and self._is_storm(openings):
            gathered += self._take_in(openings)
            taken = {alert.key for _, alert in openings}
            news = [one for one in news if one.alert.key not in taken]
        for key, subject in self._storms.items():
            gathered += self._tell_of_members(subject, self._lifted_untold(news, key))
            gathered += self._close_if_over(subject)
        singles = [one for one in news if not (self._holds(one.subject) and one.alert.key in self._storms)]
        if self._destination.is_chat:
            singles = self._in_one_message(self._in_one_message(singles, "escalation"), "close")
        return singles + gathered

    def _holds(self, subject: str) -> bool:
        return subject.startswith(f"{self._name}-")

    def _is_storm(self, openings: Sequence[News]) -> bool:
        new = {subject for subject, _ in openings}
        ages = [self._age(a.opened) for subject, a in self._open.items() if self._holds(subject) and subject not in new]
        is_raging = any(age <= _LULL for age in ages)
        earlier = sum(age <= MINUTE for age in ages) if is_raging else 0
        return len(openings) + earlier > MOST_SINGLES

    def _take_in(self, openings: Sequence[News]) -> list[News]:
        joinable = (
            key
            for key, subject in self._storms.items()
            if self._age(self._open[subject].opened) < _JOINED_FOR
            and any(self._age(member.opened) <= _LULL for member in self._members(key).values())
        )
        # One that opened and closed in this pass cannot wait for the next message.
        is_lasting = all(subject in self._open for subject, _ in openings)
        key, member_id, told = next(joinable, None) if is_lasting else None, UNTOLD, []
        if key is None:
            subject, alerts = f"storm-{openings[0].subject}-{int(self._now)}", [alert for _, alert in openings]
            storm = new_alert(self._about(alerts), "open", new_key(subject, self._now), self._now)
            self._open[subject], self._storms[storm.key] = storm, subject
            key, member_id, told = storm.key, storm.id, [News(subject, storm)]
        for subject, alert in openings:
            if subject in self._open:
                self._open[subject] = alert.model_copy(update={"key": key, "id": member_id, "incident": None})
        return told

    def _lifted_untold(self, news: Sequence[News], key: str) -> list[Alert]:
        """An address that was cut off must be heard of, however briefly it was."""
        closes = (alert for _, alert in news if alert.ban and alert.event == "close")
        return [alert for alert in closes if (alert.key, alert.id) == (key, UNTOLD)]

    def _tell_of_members(self, subject: str, lifted: list[Alert]) -> list[News]:
        """The `lifted` are no members any more, and so cannot wait for the pause to end."""
        storm = self._open[subject]
        members = self._members(storm.key)
        untold = {name: member for name, member in members.items() if member.id == UNTOLD}
        worse = [member for member in members.values() if is_worse(member, storm)]
        # Each pause is as long as the storm had lasted, so they double.
        pause = min(max(seconds_of(storm.time) - seconds_of(storm.opened), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if not worse and not lifted and not (untold and self._age(storm.time) >= pause):
            return []
        concern = self._about([*members.values(), *lifted], [*untold.values(), *lifted])
        if lifted:
            summary = f"{concern.summary}. Already lifted: {_names_of(lifted)}"
            concern = concern.model_copy(update={"summary": summary})
        storm = self._open[subject] = new_alert(concern, "escalation", storm.key, self._now, storm.opened)
        self._open.update({name: member.model_copy(update={"id": storm.id}) for name, member in untold.items()})
        return [News(subject, storm)]

    def _close_if_over(self, subject: str) -> list[News]:
        if self._members(self._open[subject].key):
            return []
        storm = self._open.pop(subject)
        summary = f"None of these is open any more. The last message was: {storm.summary}"
        over = storm.model_copy(update={"summary": summary})
        return [News(subject, new_alert(over, "close", storm.key, self._now, storm.opened))]

    def _in_one_message(self, news: list[News], event: Event) -> list[News]:
        """Chat holds no pages, so alerts that opened one by one may still escalate or close together."""
        alike = [alert for subject, alert in news if self._holds(subject) and alert.event == event]
        if len(alike) <= MOST_SINGLES:
            return news
        ids = {alert.id for alert in alike}
        together = new_alert(self._about(alike), event, alike[0].key, self._now, alike[0].opened)
        return [one for one in news if one.alert.id not in ids] + [News("", together)]

    def _members(self, key: str) -> dict[str, Alert]:
        return {subject: alert for subject, alert in self._open.items() if alert.key == key and self._holds(subject)}

    def _about(self, members: Sequence[Alert], new: Sequence[Alert] = ()) -> Concern:
        """It names the `new` ones, if there are any, and else all."""
        named = sorted(new or members, key=_gravity, reverse=True)
        count = count_of(len(named), f"more {_NOUNS[self._name]}" if new else _NOUNS[self._name])
        total = f", {len(members):,} in all" if new else ""
        worst, services = max(members, key=_gravity), {member.service for member in members}
        return Concern(
            kind="attack" if any(member.kind == "attack" for member in members) else worst.kind,
            level=worst.level,
            summary=f"{count}{total}: {_names_of(named)}. The severest: {named[0].summary}",
            service=services.pop() if len(services) == 1 else None,
            url=named[0].url,
        )

    def _age(self, stamp: str) -> float:
        """A time that lies ahead, since the clock was set back, counts as that far off."""
        return abs(self._now - seconds_of(stamp))


def _gravity(alert: Alert) -> tuple[int, bool]:
    return LEVEL_FLOORS[alert.level], alert.kind == "attack"


def _names_of(alerts: Sequence[Alert]) -> str:
    names = (alert.source.label if alert.source else alert.target or alert.service or alert.kind for alert in alerts)
    return some_of(list(dict.fromkeys(names)))
