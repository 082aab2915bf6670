"""The requests of a running agent: its own machine's, and those of the hosts that send it syslog."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests
from floodline_agent.requests.flood.features import MODEL_NAME, Forest
from floodline_agent.requests.read.layout import Pile, Request
from floodline_agent.requests.saved import SavedUsual
from floodline_agent.requests.witness import RequestWitness
from floodline_common.times import HOUR
from floodline_proto.v1.conditions_pb2 import Condition

MAX_HOSTS = 32
# Past this many, requests are judged without waiting for their second to end.
_MOST_WAITING = 5000
# After a longer stop the site may be much busier, or quieter, than it was.
_SAVED_HOLDS = HOUR


class LiveRequests:
    def __init__(self, proxies: Proxies, models: Path | None) -> None:
        self._proxies, self._forest = proxies, Forest(models)
        self.model_versions = {MODEL_NAME: self._forest.version}
        self._since: float | None = None
        self._hosts: dict[str, tuple[Pile, RequestWitness, list[Condition]]] = {}
        self._saved: list[tuple[float, str, dict[str, SavedUsual]]] = []

    def resume(self, saved: Any) -> None:
        """Takes what `saved` gave, as JSON has it."""
        self._saved = [
            (float(time), str(host), {name: SavedUsual.checked(usual) for name, usual in dict(sites).items()})
            for time, host, sites in saved[:MAX_HOSTS]
        ]

    def saved(self, now: float) -> list[tuple[float, str, dict[str, SavedUsual]]]:
        return [(now, host, witness.saved()) for host, (_, witness, _) in self._hosts.items()]

    def watch(self, now: float) -> None:
        """Called as the logs are read, even if they have no request yet."""
        self._since = self._since or now
        while self._saved:
            time, host, sites = self._saved.pop()
            if abs(now - time) < _SAVED_HOLDS:
                self._of(host)[1].resume(sites)

    def add(self, request: Request, time: float, host: str) -> bool:
        """False if there is no room for another host."""
        if host and host not in self._hosts and len(self._hosts) >= MAX_HOSTS:
            return False
        pile, witness, judged = self._of(host)
        pile.add(request, time)
        if pile.count >= _MOST_WAITING:
            _hand_over(pile, witness)
            judged += witness.judge()
        return True

    def add_block(self, requests: Requests) -> None:
        """This machine's own."""
        _, witness, judged = self._of("")
        witness.add(requests)
        if witness.waiting >= _MOST_WAITING:
            judged += witness.judge()

    def _of(self, host: str) -> tuple[Pile, RequestWitness, list[Condition]]:
        if host not in self._hosts:
            self._hosts[host] = Pile(), RequestWitness(self._forest.score, self._proxies, self._since), []
        return self._hosts[host]

    def judge(self, now: float, speaks_for: Callable[[str], Sequence[str]]) -> Iterator[Condition]:
        """The conditions of the seconds that are over."""
        for host, (pile, witness, judged) in self._hosts.items():
            _hand_over(pile, witness)
            conditions = [*judged, *witness.judge(int(now))]
            judged.clear()
            for condition in conditions:
                condition.host = host
                condition.speaks_for[:] = speaks_for(host)
                yield condition


def _hand_over(pile: Pile, witness: RequestWitness) -> None:
    for requests in pile.take():
        witness.add(requests)
