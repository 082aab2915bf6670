"""Keeps a BGP speaker's table equal to the bans and rules. A speaker forgets our routes when it restarts."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from floodline_collector.mitigation.backends.interface import Backend, StillBusy, Workplace
from floodline_collector.mitigation.policy import Network
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Action, Ban
from floodline_collector.model.rule import Rule
from floodline_collector.model.service import as_network
from floodline_common.text import count_of, printable

log = logging.getLogger(__name__)

# A speaker that says nothing for this long has failed.
PATIENCE = 5


class SpeakerFault(Exception):
    pass


class Family(NamedTuple):
    version: int
    is_flowspec: bool

    def __str__(self) -> str:
        return f"IPv{self.version} {'FlowSpec' if self.is_flowspec else 'unicast'}"


FAMILIES = [Family(version, is_flowspec) for is_flowspec in (False, True) for version in (4, 6)]

Key = tuple[Family, bytes | str]
"""What a route matches, in a speaker's own terms. A second route with the same key takes the place of the first."""


class Route(NamedTuple):
    destination: Network
    source: Network | None = None
    # None for a blackhole.
    rule: Rule | None = None

    @property
    def family(self) -> Family:
        return Family(self.destination.version, self.rule is not None)


class Entry(NamedTuple):
    """A route that the speaker itself originates."""

    is_ours: bool
    # It is the one that peers are sent.
    is_best: bool
    # What the speaker needs to withdraw it.
    handle: bytes | str


class Session(ABC):
    """One conversation with a speaker. Each call may raise SpeakerFault."""

    @abstractmethod
    def key_of(self, route: Route) -> Key: ...

    @abstractmethod
    async def table(self, routes: Collection[Route], networks: Sequence[Network]) -> dict[Key, Entry]:
        """It holds at least those of the routes that the speaker has, and all that it has in the networks."""

    @abstractmethod
    async def announce(self, routes: Sequence[Route]) -> None: ...

    @abstractmethod
    async def withdraw(self, entries: Sequence[Entry]) -> None: ...

    @abstractmethod
    async def established(self) -> set[Family]:
        """The families that some established peer has agreed to."""


def routes_of(ban: Ban) -> list[Route]:
    if (rule := ban.rule) is None:
        return [Route(as_network(ban.address))]
    sources: Iterable[Network | None] = list(map(as_network, rule.sources)) or [None]
    return [Route(as_network(prefix), source, rule) for prefix in rule.destinations for source in sources]


Verdicts = dict[tuple[int, Action], str | None]


class Speaker(Backend):
    verifies = True

    def __init__(self, settings: BanSettings, place: Workplace) -> None:
        super().__init__(settings, place)
        self._next_round: asyncio.Task[Verdicts] | None = None
        self._fault = ""

    @classmethod
    @abstractmethod
    def connect(cls, settings: BanSettings) -> AbstractAsyncContextManager[Session]: ...

    @classmethod
    async def established(cls, settings: BanSettings) -> set[Family]:
        async with cls.connect(settings) as session:
            return await session.established()

    def takes(self, ban: Ban) -> bool:
        return ban.rule is None or bool(getattr(self.settings, self.name).flowspec)

    async def apply(self, ban: Ban, action: Action) -> str | None:
        verdicts = await self._join_round()
        if (ban.id, action) not in verdicts:
            raise StillBusy
        return verdicts[ban.id, action]

    async def verify(self) -> Mapping[int, str | None]:
        if not (self.place.wanted or self.place.leaving):
            return {}
        return {number: fault for (number, action), fault in (await self._join_round()).items() if action == "ban"}

    async def sweep(self, over: Sequence[Ban], networks: Sequence[Network]) -> None:
        """Withdraw what is left of these bans, and any route of ours in the networks that no ban asks for."""
        routes = [route for ban in over for route in routes_of(ban)]
        async with self.connect(self.settings) as session:
            table = await session.table(routes, networks)
            suspects = table.keys() if networks else table.keys() & map(session.key_of, routes)
            if not (ours := {key for key in suspects if table[key].is_ours}):
                return
            # A ban is stored before it is announced, so this has the ban of each route that was in the table.
            live, now = await asyncio.to_thread(self.place.store.bans.live), time.time()
            # The collector that keeps the bans says when one is over: our clock may differ from its.
            ours -= {session.key_of(route) for ban in live if not ban.is_stuck(now) for route in routes_of(ban)}
            await session.withdraw([table[key] for key in ours])
        if ours:
            log.warning("withdrew %s with our mark that no ban asks for", count_of(len(ours), "route"))

    async def _join_round(self) -> Verdicts:
        """All who wait share one round, so a thousand bans cost little more than one."""
        if self._next_round is None:
            self._next_round = asyncio.create_task(self._round())
        return await asyncio.shield(self._next_round)

    async def _round(self) -> Verdicts:
        async with self.place.turns[self.name]:
            self._next_round = None
            work: dict[tuple[int, Action], list[Route]] = {
                (ban.id, "ban"): routes_of(ban) for ban in self.place.wanted if self.takes(ban)
            }
            work |= {(ban.id, "unban"): routes_of(ban) for ban in self.place.leaving}
            try:
                async with self.connect(self.settings) as session:
                    verdicts = await self._make_equal(session, work)
            except SpeakerFault as error:
                fault = f"{self.name} {printable(str(error))}"
                if fault != self._fault:
                    log.warning("%s", fault)
                self._fault = fault
                return dict.fromkeys(work, fault)
            self._fault = ""
            return verdicts

    async def _make_equal(self, session: Session, work: Mapping[tuple[int, Action], list[Route]]) -> Verdicts:
        keys = {job: list(map(session.key_of, routes)) for job, routes in work.items()}
        known = {key: route for job in work for key, route in zip(keys[job], work[job], strict=True)}
        given = {ban.id for ban in self.place.leaving if ban.took.get(self.name) == "ban"}
        wanted = {key for (_, action), some in keys.items() if action == "ban" for key in some}
        table = await session.table(known.values(), ())
        missing = [known[key] for key in wanted - table.keys()]
        surplus = [table[key] for key in known.keys() - wanted if key in table and table[key].is_ours]
        await session.announce(missing)
        await session.withdraw(surplus)
        if missing or surplus:
            # ExaBGP says "done" of a route that it skips, and GoBGP of one that its policy refuses.
            table = await session.table(known.values(), ())
        established = await session.established() if wanted else set()
        verdicts: Verdicts = {}
        for job, some in keys.items():
            if job[1] == "ban":
                faults = [_why_not_in_effect(key[0], table.get(key), established) for key in some]
            else:
                faults = [_why_not_gone(table.get(key), job[0] in given) for key in set(some) - wanted]
            verdicts[job] = next((f"{self.name} {fault}" for fault in faults if fault), None)
        return verdicts


def _why_not_gone(entry: Entry | None, was_ours: bool) -> str:
    if entry and entry.is_ours:
        return "still has the route"
    # Our mark has been changed, or an admin has put another route in its place. Either way it is still cut off.
    return (
        "has the route without our mark: withdraw it yourself, or run `bans remove --forget`"
        if entry and was_ours
        else ""
    )


def _why_not_in_effect(family: Family, entry: Entry | None, established: Collection[Family]) -> str:
    if family not in established:
        return f"has no established peer for {family}"
    if entry is None:
        return "did not take the route"
    if not entry.is_ours:
        return "already has somebody else's route for it, which is left alone"
    return "" if entry.is_best else "prefers a peer's route to ours"
