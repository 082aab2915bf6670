"""The ports that have served somebody: what their clients met in each of the last seconds, and what is usual."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

import numpy as np
from numpy.typing import NDArray

from floodline_agent.clients.attacks import Attack
from floodline_agent.clients.exchanges import Keys, Tries
from floodline_agent.clients.lanes import QUERIES
from floodline_agent.clients.outcomes import Outcome
from floodline_agent.packets.columns import address_text

MOST_PORTS = 512
HISTORY = 32

(
    # A second's tally has a column for each Outcome, in which every honest client adds up to 1, and then these.
    # The failures of strangers, who may be the attack's; and of those, the refused and the turned away.
    DOUBTFUL,
    DOUBTFUL_REFUSED,
    DOUBTFUL_TURNED_AWAY,
    # Of those served: new connections; those that took a moment to get their request through, and that took seconds;
    # and the logarithms of all their waits.
    OPENED,
    STUMBLED,
    HELD_UP,
    LOG_WAITS,
    # The clients that had an answer, with those that sampling left out; its square; and the regulars among them.
    VISITORS,
    VISITORS_SQUARED,
    RETURNING,
    # The visitors that had not lately had an answer.
    ARRIVALS,
    # 1, if the port was being watched.
    SECONDS,
) = range(len(Outcome), COLUMNS := len(Outcome) + 12)

Tally = NDArray[np.float64]

_SHORTEST_PATIENCE, _LONGEST_PATIENCE, _PATIENCE_FACTOR = 2, 10, 5
_MEMORY = 300
# Trouble becomes the usual in about six hours, as it must for a port that was closed on purpose.
_TROUBLE_WEIGHT = _MEMORY / (6 * 3600)
_MOST_NEW_IN_A_STEP = 64


@dataclass(slots=True)
class Port:
    address: IPv4Address | IPv6Address
    number: int
    is_dns: bool
    # Its clients have been reported on up to this second.
    told_until: int
    is_failing: bool = False
    # When its clients were last in doubt beside a flood.
    doubted: int = 0
    # One of its regulars has flooded it, and may be banned.
    has_turncoat_until: int = 0
    attack: Attack | None = None
    # The sum of the last calm seconds before the attack.
    before: Tally | None = None


class Ports:
    def __init__(self) -> None:
        self.ports: list[Port] = []
        # Ports that found no room.
        self.cut = 0
        # The history ends before this second.
        self.now = 0
        self._keys = np.zeros(MOST_PORTS, np.uint64)
        self._order = np.zeros(0, np.intp)
        # The newest second is the last.
        self._tallies = np.zeros((MOST_PORTS, HISTORY, COLUMNS), np.float32)
        # A bit for each client that failed, by its hash.
        self._failing = np.zeros((MOST_PORTS, HISTORY), np.uint64)
        self._in_trouble = np.zeros((MOST_PORTS, HISTORY), np.bool_)
        # The fading sum of the seconds that have left the history.
        self._past = np.zeros((MOST_PORTS, COLUMNS))
        self._patience = np.full(MOST_PORTS, float(_SHORTEST_PATIENCE))

    def find(self, keys: Keys) -> NDArray[np.intp]:
        """-1 for a port that has served nobody."""
        if not self.ports:
            return np.full(len(keys), -1)
        found = self._order.take(np.searchsorted(self._keys[self._order], keys), mode="clip")
        return np.where(self._keys[found] == keys, found, -1)

    def patience(self, keys: Keys) -> NDArray[np.float64]:
        found = self.find(keys)
        return np.where(found < 0, _LONGEST_PATIENCE / 2, self._patience[found])

    def note_usual_wait(self, index: int, seconds: float) -> None:
        self._patience[index] = min(max(_PATIENCE_FACTOR * seconds, _SHORTEST_PATIENCE), _LONGEST_PATIENCE)

    def admit(self, tries: Tries) -> NDArray[np.intp]:
        """Makes room for the ports that serve for the first time, and gives the port of each try."""
        found = self.find(tries.service)
        if not len(new := np.flatnonzero((found < 0) & (tries.outcome == Outcome.SERVED))):
            return found
        new = new[np.argsort(tries.time[new], kind="stable")]
        new = np.sort(new[np.unique(tries.service[new], return_index=True)[1]])
        places = self._room(min(len(new), _MOST_NEW_IN_A_STEP))
        self.cut += len(new) - len(places)
        for index, first in zip(places, new.tolist(), strict=False):
            row, end = tries.rows[first], "dst" if tries.from_client[first] else "src"
            address, since = ip_address(address_text(row[f"{end}_hi"], row[f"{end}_lo"])), int(tries.time[first])
            self.ports[index : index + 1] = [Port(address, int(row[f"{end}_port"]), row["lane"] == QUERIES, since)]
            self._keys[index], self._patience[index] = tries.service[first], _SHORTEST_PATIENCE
            self._tallies[index] = self._failing[index] = self._in_trouble[index] = self._past[index] = 0
            self._tallies[index, min(since - self.now, -1) :, SECONDS] = 1
        self._order = np.argsort(self._keys[: len(self.ports)])
        return self.find(tries.service)

    def advance(self, now: int, watched: int) -> None:
        """Makes room for the seconds up to `now`. The last `watched` of them were seen in full."""
        count, steps = len(self.ports), min(now - self.now, HISTORY) if now > self.now else HISTORY
        self.now = now
        tallies, past = self._tallies[:count], self._past[:count]
        trouble_weight = _TROUBLE_WEIGHT * np.minimum(past[:, SECONDS, None] / _MEMORY, 1)
        weights = np.where(self._in_trouble[:count, :steps], trouble_weight, 1) * tallies[:, :steps, SECONDS]
        past *= np.exp(-weights.sum(axis=1, keepdims=True) / _MEMORY)
        past += np.einsum("ps,psc->pc", weights, tallies[:, :steps])
        for history in (tallies, self._failing[:count], self._in_trouble[:count]):
            history[:, : HISTORY - steps] = history[:, steps:]
            history[:, HISTORY - steps :] = 0
        tallies[:, HISTORY - min(watched, steps) :, SECONDS] = 1

    def add(self, port: NDArray[np.intp], second: NDArray[np.int64], tallies: Tally, failing: Keys) -> None:
        """One row for each client in each second."""
        cell = port * HISTORY + (second - self.now + HISTORY).clip(0, HISTORY - 1)
        order = np.argsort(cell)
        starts = np.flatnonzero(np.diff(cell[order], prepend=-1))
        cells, flat = cell[order[starts]], self._tallies.reshape(-1, COLUMNS)
        flat[cells] += np.add.reduceat(tallies[order], starts)
        flat[cells, VISITORS_SQUARED] = flat[cells, VISITORS] ** 2
        self._failing.reshape(-1)[cells] |= np.bitwise_or.reduceat(failing[order], starts)

    def recent(self, seconds: int) -> Tally:
        """The sum of each port's last seconds."""
        total: Tally = self._tallies[: len(self.ports), -seconds:].sum(axis=1, dtype=np.float64)
        return total

    def history(self, index: int) -> Tally:
        """A second that was not seen in full is empty."""
        tallies: Tally = self._tallies[index].astype(np.float64)
        tallies *= tallies[:, SECONDS, None]
        return tallies

    def usual(self, index: int, seconds: int) -> Tally:
        """The sum of the calm seconds before the last `seconds`."""
        tallies, before = self._tallies[index, : HISTORY - seconds], slice(HISTORY - seconds)
        total: Tally = self._past[index] + (tallies[:, SECONDS] * ~self._in_trouble[index, before]) @ tallies
        return total

    def calm_before(self, index: int, second: int, seconds: int) -> Tally:
        stop = max(min(second - self.now, 0) + HISTORY, 0)
        span = slice(max(stop - seconds, 0), stop)
        calm = self.history(index)[span] * ~self._in_trouble[index, span, None]
        total: Tally = calm.sum(axis=0)
        # Soon after a start, clients are still becoming regulars.
        if (latest := calm[-seconds // 3 :].sum(axis=0))[VISITORS]:
            total[RETURNING] = total[VISITORS] * latest[RETURNING] / latest[VISITORS]
        return total

    def failing_clients(self, index: int, seconds: int) -> int:
        """Nearly exact for a few, and never above 64."""
        return int(np.bitwise_or.reduce(self._failing[index, -seconds:])).bit_count()

    def mark_trouble(self, index: int, seconds: int) -> None:
        self._in_trouble[index, -seconds:] = True

    def _room(self, wanted: int) -> list[int]:
        places = list(range(len(self.ports), min(len(self.ports) + wanted, MOST_PORTS)))
        if len(places) < wanted and self.ports:
            # Ports with less than a visitor a minute give way, the quietest first.
            total = self._past[: len(self.ports)] + self.recent(HISTORY)
            rates = total[:, VISITORS] / np.maximum(total[:, SECONDS], 1)
            quietest = np.argsort(rates, kind="stable")[: wanted - len(places)]
            places += quietest[rates[quietest] < 1 / 60].tolist()
        return places
