"""ExaBGP 4, through the two named pipes that its own command line uses."""

import asyncio
import errno
import fcntl
import os
import re
import stat
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

from floodline_collector.mitigation.backends.speaker import (
    PATIENCE,
    Entry,
    Family,
    Key,
    Route,
    Session,
    Speaker,
    SpeakerFault,
)
from floodline_collector.mitigation.policy import Network
from floodline_collector.mitigation.settings import BanSettings, ExabgpSettings
from floodline_collector.model.rule import Rule

_FLAGS = ("fin", "syn", "rst", "push", "ack", "urg", "ece", "cwr")
# It is given numbers, and shows these names for them.
_NUMBERS = {
    **{"icmp": 1, "igmp": 2, "tcp": 6, "egp": 8, "udp": 17, "rsvp": 46, "gre": 47, "esp": 50, "ah": 51, "ospf": 89},
    **{"ipip": 94, "pim": 103, "sctp": 132, "echo-reply": 0, "unreachable": 3, "source-quench": 4, "redirect": 5},
    **{"echo-request": 8, "router-advertisement": 9, "router-solicit": 10, "time-exceeded": 11, "timestamp": 13},
    **{"parameter-problem": 12, "timestamp-reply": 14, "info-request": 15, "info-reply": 16, "mask-request": 17},
    **{"mask-reply": 18, "traceroute": 30, "experimental-mobility": 41, "extended-echo-request": 42},
    **{"extended-echo-reply": 43, "experimental-one": 253, "experimental-two": 254},
}
_NAME = re.compile(r"=(?:unknown [a-z ]+?(\d+)|([a-z-]+))")
_SHOWN_ROUTE = re.compile(
    r"neighbor .*? ipv([46]) (unicast|flow)(?: flow)? (.+?)"
    r"((?: (?:next-hop|origin|as-path|med|local-preference|(?:large-|extended-)?community) .*)?)"
)
_AGREED = re.compile(r"ipv([46]) (unicast|flow): +enabled +enabled")
# Each batch fits a pipe's atomic write, so that another writer cannot cut into a command.
_COMMANDS_AT_ONCE = 8
_TURN_PERIOD = 0.005


class Exabgp(Speaker):
    name = "exabgp"

    @classmethod
    @asynccontextmanager
    async def connect(cls, settings: BanSettings) -> AsyncIterator[Session]:
        assert settings.exabgp
        pipe, answers = settings.exabgp.pipe, asyncio.StreamReader(limit=1 << 20)
        try:
            with ExitStack() as stack:
                commands = stack.enter_context(os.fdopen(_open_pipe(pipe, os.O_WRONLY), "wb", buffering=0))
                await _take_turn(commands.fileno())
                # ExaBGP closes it after each line. While we hold it for writing too, that is not its end.
                file = os.fdopen(_open_pipe(pipe.with_suffix(".out"), os.O_RDWR), "rb", buffering=0)
                protocol = asyncio.StreamReaderProtocol(answers)
                transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, file)
                stack.enter_context(closing(transport))
                session = _Session(commands.fileno(), answers, settings.exabgp)
                await session.greet()
                yield session
        except TimeoutError:
            silence = f"gave no answer on {pipe.with_suffix('.out')} in {PATIENCE} s"
            raise SpeakerFault(f"{silence}: see that it runs with api.ack = true") from None
        except OSError as error:
            cause = "nothing reads it" if error.errno == errno.ENXIO else error.strerror
            raise SpeakerFault(f"cannot be reached: {error.filename or pipe}: {cause}") from None


def _open_pipe(path: Path, mode: int) -> int:
    if not stat.S_ISFIFO(path.stat().st_mode):
        raise SpeakerFault(f"cannot be reached: {path} is not a named pipe")
    return os.open(path, mode | os.O_NONBLOCK)


async def _take_turn(pipe: int) -> None:
    """Two who read at once would each get a part of the table, and take the rest for missing."""
    async with asyncio.timeout(PATIENCE):
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(pipe, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await asyncio.sleep(_TURN_PERIOD)


class _Session(Session):
    def __init__(self, commands: int, answers: asyncio.StreamReader, settings: ExabgpSettings) -> None:
        self._commands, self._answers, self._settings = commands, answers, settings

    async def greet(self) -> None:
        """Skips the answers that an earlier reader left, which ExaBGP keeps for the next."""
        os.write(self._commands, b"version\n")
        while not (await self._line()).startswith("exabgp "):
            pass
        await self._line()

    def key_of(self, route: Route) -> Key:
        return route.family, _match(route, route.rule) if route.rule else str(route.destination)

    async def table(self, routes: Collection[Route], networks: Sequence[Network]) -> dict[Key, Entry]:
        """It lists a route once for each peer."""
        found: dict[Key, Entry] = {}
        for shown in filter(None, map(_SHOWN_ROUTE.fullmatch, await self._ask("show adj-rib out extensive"))):
            family, match, attributes = _family(shown[1], shown[2]), _NAME.sub(_as_number, shown[3]), shown[4]
            communities = re.search(r" community (\[.*?\]|\S+)", attributes)
            is_ours = bool(communities and self._settings.mark in communities[1].split())
            hop = re.search(r" next-hop \S+|$", attributes)
            handle = f"flow route {match} discard" if family.is_flowspec else f"route {match}{hop and hop[0]}"
            # A withdrawal goes to every peer, so a route that is somebody else's at one of them is not ours.
            if not is_ours or (family, match) not in found:
                found[family, match] = Entry(is_ours, True, handle)
        if routes and not found:
            await self._check_table_is_kept()
        return found

    async def announce(self, routes: Sequence[Route]) -> None:
        await self._ask(*map(self._announcement, routes))

    async def withdraw(self, entries: Sequence[Entry]) -> None:
        await self._ask(*(f"withdraw {entry.handle!s}" for entry in entries))

    async def established(self) -> set[Family]:
        peers = "\n".join(await self._ask("show neighbor extensive")).split("Neighbor ")
        return {_family(*agreed) for peer in peers if " ESTABLISHED" in peer for agreed in _AGREED.findall(peer)}

    async def _check_table_is_kept(self) -> None:
        """Or we could see neither somebody else's route, nor that ours is still to be withdrawn."""
        if "adj-rib-out false;" in await self._ask("show neighbor configuration"):
            raise SpeakerFault("does not list its routes: remove `adj-rib-out false` from its config")

    def _announcement(self, route: Route) -> str:
        mark = self._settings.mark
        if route.rule:
            return f"announce flow route {_match(route, route.rule)} discard community [{mark}]"
        hop, communities = self._settings.blackhole(route.family.version)
        via = "self" if hop.is_unspecified else hop
        return f"announce route {route.destination} next-hop {via} community [{' '.join((*communities, mark))}]"

    async def _ask(self, *commands: str) -> list[str]:
        """The lines of their answers. One that it refuses shows when the table is read again."""
        lines = []
        for first in range(0, len(commands), _COMMANDS_AT_ONCE):
            owed = len(batch := commands[first : first + _COMMANDS_AT_ONCE])
            os.write(self._commands, "".join(f"{command}\n" for command in batch).encode())
            while owed:
                line = await self._line()
                if line in ("done", "error"):
                    owed -= 1
                elif line.startswith("exabgp "):
                    # Our greeting took the answer to an earlier one for its own.
                    owed += 1
                else:
                    lines.append(line)
        return lines

    async def _line(self) -> str:
        async with asyncio.timeout(PATIENCE):
            return (await self._answers.readline()).decode(errors="replace").strip()


def _family(version: str, kind: str) -> Family:
    return Family(int(version), kind == "flow")


def _as_number(name: re.Match[str]) -> str:
    return f"={name[1] or _NUMBERS.get(name[2], name[2])}"


def _match(route: Route, rule: Rule) -> str:
    """Spelt as ExaBGP shows it, but with numbers."""
    version = route.family.version
    prefixes = {"destination": route.destination, "source": route.source}
    terms = [f"{side}-ipv{version} {prefix}{'/0' * (version == 6)}" for side, prefix in prefixes.items() if prefix]
    exact = {
        "protocol" if version == 4 else "next-header": rule.protocol,
        "destination-port": rule.destination_port,
        "source-port": rule.source_port,
        "icmp-type": rule.icmp_type,
    }
    terms += [f"{name} ={value}" for name, value in exact.items() if value is not None]
    tested = [(bit, name) for bit, name in enumerate(_FLAGS) if rule.tcp_flags_mask >> bit & 1]
    flags = [f"{'=' if rule.tcp_flags >> bit & 1 else '!'}{name}" for bit, name in tested]
    bounds = (
        {"=": rule.min_length} if rule.min_length == rule.max_length else {">=": rule.min_length, "<=": rule.max_length}
    )
    lengths = [f"{sign}{length}" for sign, length in bounds.items() if length is not None]
    for name, tests in (("tcp-flags", flags), ("packet-length", lengths)):
        if tests:
            terms.append(f"{name} [ {'&'.join(tests)} ]" if len(tests) > 1 else f"{name} {tests[0]}")
    return " ".join(terms + ["fragment [ is-fragment first-fragment ]"] * rule.fragments)
