"""How each pager that Apprise reaches is told an alert's key and its level."""

from collections.abc import Mapping
from typing import NamedTuple


class Pager(NamedTuple):
    # The option of its Apprise URL that keeps an alert's messages in one page.
    key_option: str
    # The option that says how urgent a page is, if it has one, and its words for low, medium, high and critical.
    level_option: str = ""
    level_words: tuple[str, ...] = ()

    def options(self, key: str, level: str) -> dict[str, str]:
        options = {self.key_option: key, "action": "map"}
        if self.level_option:
            options[self.level_option] = self.level_words[_PLACES.get(level, 0)]
        return options


_PLACES = {"low": 0, "medium": 1, "high": 2, "critical": 3}
# Apprise passes the number on as it is, and to Opsgenie and Jira P1 is the most urgent.
_PRIORITIES = ("p4", "p3", "p2", "p1")

PAGERS: Mapping[str, Pager] = {
    "pagerduty": Pager("dedup", "severity", ("warning", "error", "critical", "critical")),
    "pagertree": Pager("dedup", "urgency", ("low", "medium", "high", "critical")),
    "firehydrant": Pager("dedup", "priority", ("low", "medium", "high", "high")),
    "ilert": Pager("dedup", "priority", ("low", "high", "high", "high")),
    "squadcast": Pager("dedup", "priority", _PRIORITIES),
    **dict.fromkeys(["opsgenie", "jira"], Pager("alias", "priority", _PRIORITIES)),
    # This option says which type of message Apprise's "failure" becomes.
    **dict.fromkeys(
        ["splunk", "victorops"], Pager("entity_id", ":failure", ("warning", "critical", "critical", "critical"))
    ),
    **dict.fromkeys(["goalert", "goalerts", "incidentio", "signl4"], Pager("dedup")),
}
"""By the scheme of the URL."""
