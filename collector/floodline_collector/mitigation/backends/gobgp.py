"""GoBGP 3, through its gRPC API."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager

import grpc

from floodline_collector.mitigation.backends import bgp_wire
from floodline_collector.mitigation.backends.speaker import (
    FAMILIES,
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
from floodline_collector.mitigation.settings import BanSettings, GobgpSettings
from floodline_proto.v1 import gobgp_pb2 as api

_SERVICE = "/apipb.GobgpApi/"
_ESTABLISHED = 6
_NO_PEER = ("", "<nil>")
# A channel of its own each time knows nothing of the last one's failures, so it does not wait to try again.
_CHANNEL_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0))


class Gobgp(Speaker):
    name = "gobgp"

    @classmethod
    @asynccontextmanager
    async def connect(cls, settings: BanSettings) -> AsyncIterator[Session]:
        assert settings.gobgp
        address = settings.gobgp.address
        try:
            async with grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS) as channel:
                yield _Session(channel, settings.gobgp)
        except grpc.aio.AioRpcError as error:
            causes = {
                grpc.StatusCode.UNAVAILABLE: "cannot be reached",
                grpc.StatusCode.DEADLINE_EXCEEDED: f"gave no answer in {PATIENCE} s",
                grpc.StatusCode.UNIMPLEMENTED: "does not have the API of GoBGP 3",
            }
            raise SpeakerFault(f"at {address} {causes.get(error.code(), f'says: {error.details()}')}") from None


class _Session(Session):
    def __init__(self, channel: grpc.aio.Channel, settings: GobgpSettings) -> None:
        self._channel, self._settings = channel, settings

    def key_of(self, route: Route) -> Key:
        return route.family, bgp_wire.nlri(route)

    async def table(self, routes: Collection[Route], networks: Sequence[Network]) -> dict[Key, Entry]:
        found: dict[Key, Entry] = {}
        for family in FAMILIES:
            for request in _requests(family, routes, networks):
                answers = map(api.ListPathResponse.FromString, await self._paths(request))
                for path in (p for answer in answers for p in answer.destination.paths if p.neighbor_ip in _NO_PEER):
                    key = family, path.nlri_binary
                    is_ours = bgp_wire.has_community(path.pattrs_binary, self._settings.mark)
                    # A route with another path identifier stands beside ours, and must not hide it.
                    if is_ours or key not in found:
                        found[key] = Entry(is_ours, path.best, path.SerializeToString())
        return found

    async def announce(self, routes: Sequence[Route]) -> None:
        for route in routes:
            attributes = bgp_wire.attributes(route, self._settings)
            path = api.Path(family=_family(route.family), nlri_binary=bgp_wire.nlri(route), pattrs_binary=attributes)
            await self._call("AddPath", api.AddPathRequest(path=path).SerializeToString())

    async def withdraw(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            assert isinstance(entry.handle, bytes)
            path = api.Path.FromString(entry.handle)
            path.ClearField("neighbor_ip")
            await self._call("DeletePath", api.DeletePathRequest(path=path).SerializeToString())

    async def established(self) -> set[Family]:
        states = [api.ListPeerResponse.FromString(answer).peer.state for answer in await self._stream("ListPeer", b"")]
        agreed = [_offered(s.local_cap) & _offered(s.remote_cap) for s in states if s.session_state == _ESTABLISHED]
        return {family for family in FAMILIES if any(bgp_wire.afi_safi(family) in one for one in agreed)}

    async def _paths(self, request: bytes) -> list[bytes]:
        """A family that the daemon is not set up for has none, and must not hold up the other families."""
        try:
            return await self._stream("ListPath", request)
        except grpc.aio.AioRpcError as error:
            if (error.details() or "").startswith("address family: "):
                return []
            raise

    async def _call(self, method: str, request: bytes) -> None:
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_SERVICE + method)
        await call(request, timeout=PATIENCE)

    async def _stream(self, method: str, request: bytes) -> list[bytes]:
        call: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(_SERVICE + method)
        return [answer async for answer in call(request, timeout=PATIENCE)]


def _requests(family: Family, routes: Collection[Route], networks: Sequence[Network]) -> list[bytes]:
    """The daemon may hold a full unicast table, all of which it goes through for each network: one to a request."""
    lookup = api.ListPathRequest.Lookup
    exact = [lookup(prefix=str(route.destination)) for route in routes if route.family == family]
    groups = [exact] if exact else []
    groups += [[lookup(prefix=str(one), or_longer=True)] for one in networks if one.version == family.version]
    if groups and family.is_flowspec:
        # These tables are small, and have no lookup.
        groups = [[]]
    return [
        api.ListPathRequest(family=_family(family), prefixes=group, enable_only_binary=True).SerializeToString()
        for group in groups
    ]


def _family(family: Family) -> api.Family:
    afi, safi = bgp_wire.afi_safi(family)
    return api.Family(afi=afi, safi=safi)


def _offered(capabilities: Iterable[api.ListPeerResponse.Capability]) -> set[tuple[int, int]]:
    """A peer that names no family speaks IPv4 unicast."""
    named = (one.value for one in capabilities if one.type_url.endswith(".MultiProtocolCapability"))
    families = (api.MultiProtocolCapability.FromString(value).family for value in named)
    return {(family.afi, family.safi) for family in families} or {(1, 1)}
