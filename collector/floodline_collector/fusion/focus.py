"""The part of the evidence that one pass draws conclusions from. All the rest is still weighed as context."""

from collections.abc import Iterable, Set

from floodline_collector.fusion.evidence import AllConditions, service_of
from floodline_collector.model.evidence import Heard
from floodline_collector.model.finding import Finding
from floodline_collector.model.service import Directory
from floodline_collector.model.share import Share


class Focus:
    """The services of a share; and of their targets, if `news` names agents, only those that these tell of.

    It also takes in each attack that may explain the trouble of one of its hosts, which must not page by itself.
    """

    def __init__(
        self, heard: Iterable[Heard], logs: AllConditions, directory: Directory, share: Share, news: Set[str] | None
    ) -> None:
        self._share = share
        entries = () if share.is_whole and news is None else logs.entries
        self._hosts = {entry.host for entry in entries if entry.is_harmful and share.has(service_of(entry, directory))}
        # A flood of requests may take its target, and so its service, from an attack in the packets.
        self._trouble = AllConditions(entry for entry in entries if entry.host in self._hosts or entry.is_flooded)
        self._news = AllConditions(entry for entry in entries if news and entry.agent in news)
        reports = (report for agent, _, report in heard if news and agent in news)
        targets = {window.target for report in reports for packets in report.packets for window in packets.targets}
        self._targets = None if news is None else targets

    def takes_in(self, service: str, target: str) -> bool:
        is_news = self._targets is None or target in self._targets or self._news.speak_for(target)
        return (is_news and self._share.has(service)) or self._trouble.speak_for(target)

    def keeps(self, finding: Finding) -> bool:
        is_cause = finding.kind == "attack" and not self._hosts.isdisjoint(finding.suffering)
        return is_cause or self._share.has(finding.service)
