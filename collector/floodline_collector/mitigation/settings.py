"""The [bans] section."""

from dataclasses import fields, replace
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path
from typing import Annotated, Literal

from floodline_collector.model.ban import Ban
from floodline_collector.model.finding import Level
from floodline_common.settings import (
    Duration,
    IPAddress,
    Name,
    Network,
    Section,
    above,
    at_most,
    matching,
    no_more_than,
)
from floodline_common.times import DAY, MINUTE

Measure = Literal["filter", "blackhole"]
Minimum = Annotated[float, above(0)]
BanTime = Annotated[Duration, above(0), at_most(365 * DAY)]


def _community(text: str) -> str:
    halves = text.strip().split(":")
    if len(halves) != 2 or not all(half.isdecimal() and int(half) <= 0xFFFF for half in halves):
        raise ValueError("must be two numbers up to 65535, such as 65535:666")
    return ":".join(str(int(half)) for half in halves)


Community = Annotated[str, _community]
Communities = Annotated[tuple[Community, ...], no_more_than(16)]


class SpeakerSettings(Section):
    # An IPv4 address that the routers discard.
    next_hop: IPAddress = IPv4Address("192.0.2.1")
    # The same for IPv6.
    next_hop_ipv6: IPAddress = IPv6Address("100::1")
    # The communities of a blackhole.
    communities: Communities = ("65535:666",)
    # Unset, IPv6 has the same as IPv4.
    communities_ipv6: Communities | None = None
    # Turn it on if the routers apply FlowSpec rules.
    flowspec: bool = False
    # The community that tells our routes from all others in the speaker.
    mark: Community = "64512:7469"

    def check(self) -> None:
        if (self.next_hop.version, self.next_hop_ipv6.version) != (4, 6):
            raise ValueError("next_hop must be an IPv4 address, and next_hop_ipv6 an IPv6 one")
        if self.mark in (*self.communities, *(self.communities_ipv6 or ())) or self.mark.startswith("65535:"):
            raise ValueError("mark must be a community that means nothing else, or others' routes would pass for ours")

    def blackhole(self, version: int) -> tuple[IPv4Address | IPv6Address, tuple[str, ...]]:
        """Its next hop and communities."""
        if version == 4:
            return self.next_hop, self.communities
        return self.next_hop_ipv6, self.communities if self.communities_ipv6 is None else self.communities_ipv6


class GobgpSettings(SpeakerSettings):
    # GoBGP's gRPC API, as HOST:PORT or unix:///PATH.
    address: Annotated[str, matching(r"unix:/.+|([\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}", "HOST:PORT, or unix:///PATH")] = (
        "127.0.0.1:50051"
    )


class ExabgpSettings(SpeakerSettings):
    # ExaBGP's command pipe. It answers on the pipe beside it, whose name ends in .out.
    pipe: Path = Path("/run/exabgp/exabgp.in")

    def check(self) -> None:
        super().check()
        if not self.pipe.is_absolute() or self.pipe.suffix != ".in":
            raise ValueError("pipe must be the absolute path of ExaBGP's own pipe, such as /run/exabgp/exabgp.in")


class Policy(Section):
    """When to act on an attack, how, and for how long."""

    # What may be done about an attack.
    actions: tuple[Measure, ...] = ("filter", "blackhole")
    # For a blackhole, the attack's own traffic that no rule drops must be over this, or the next, at the time.
    min_packets_per_second: Minimum | None = None
    # The same in bits.
    min_bits_per_second: Minimum | None = None
    # The same for a filter. With neither this nor the next, any attack is filtered.
    filter_min_packets_per_second: Minimum | None = None
    # The same in bits.
    filter_min_bits_per_second: Minimum | None = None
    # The level that the incident must have reached.
    min_level: Level = "none"
    # How long the attack must have lasted.
    min_duration: Duration = 0
    # How long a ban or a rule lasts.
    duration: BanTime = 30 * MINUTE

    def minimums(self, measure: Measure) -> tuple[float | None, float | None]:
        if measure == "filter":
            return self.filter_min_packets_per_second, self.filter_min_bits_per_second
        return self.min_packets_per_second, self.min_bits_per_second


class LocalPolicy(Section):
    """Other limits for some networks or services. The keys mean what they do in [bans].

    Each key comes from the narrowest network that sets it, or else from the service, or else from [bans].
    """

    # The networks that it is for.
    networks: tuple[Network, ...] = ()
    # Or the services that it is for.
    services: tuple[Name, ...] = ()
    actions: tuple[Measure, ...] | None = None
    min_packets_per_second: Minimum | None = None
    min_bits_per_second: Minimum | None = None
    filter_min_packets_per_second: Minimum | None = None
    filter_min_bits_per_second: Minimum | None = None
    min_level: Level | None = None
    min_duration: Duration | None = None
    duration: BanTime | None = None

    def check(self) -> None:
        if bool(self.networks) == bool(self.services):
            raise ValueError("give either networks or services")

    def over(self, general: Policy) -> Policy:
        keys = [key.name for key in fields(Policy)]
        changes = {key: getattr(self, key) for key in keys if getattr(self, key) is not None}
        # Either minimum is enough to act, so one that was inherited would undo a higher one that is set here.
        for prefix in ("min", "filter_min"):
            pair = f"{prefix}_packets_per_second", f"{prefix}_bits_per_second"
            if changes.keys() & pair:
                changes |= {key: getattr(self, key) for key in pair}
        return replace(Policy(**{key: getattr(general, key) for key in keys}), **changes)


class BanSettings(Policy):
    # A program that takes FastNetMon's notify-script arguments.
    hook: Path | None = None
    # What it gets on standard input: FastNetMon's lines, or the ban and its whole incident.
    hook_input: Literal["text", "json"] = "text"
    # Whether the hook applies rules too. It needs hook_input = "json".
    hook_filters: bool = False
    gobgp: GobgpSettings | None = None
    exabgp: ExabgpSettings | None = None
    # Until this is set, the collector only says what it would do.
    armed: bool = False
    # Only addresses in these may be banned or filtered.
    networks: tuple[Network, ...] = ()
    # These never are, such as name servers and routers.
    never: tuple[Network, ...] = ()
    policy: tuple[LocalPolicy, ...] = ()
    # The most blackholes in force at once.
    max_bans: Annotated[int, above(0), at_most(1000)] = 10
    # The most FlowSpec routes in force at once: a rule takes one for each of its sources.
    max_rules: Annotated[int, above(0), at_most(1000)] = 100
    # How long one call of the hook may take.
    timeout: Annotated[Duration, above(0)] = 30

    def check(self) -> None:
        if self.hook and not self.hook.is_absolute():
            raise ValueError("hook must be an absolute path")
        if self.hook_filters and not (self.hook and self.hook_input == "json"):
            raise ValueError('hook_filters needs hook, and hook_input = "json"')
        if not self.armed:
            return
        if not (self.can_ban and self.networks):
            raise ValueError("armed needs networks, and one of hook, gobgp and exabgp")
        policies = self, *(local.over(self) for local in self.policy)
        if any("blackhole" in policy.actions and not any(policy.minimums("blackhole")) for policy in policies):
            raise ValueError("armed needs min_packets_per_second or min_bits_per_second wherever it may blackhole")

    def check_services(self, names: list[str]) -> None:
        if unknown := sorted({name for local in self.policy for name in local.services} - set(names)):
            raise ValueError(f"bans.policy: no service is named {', '.join(unknown)}")

    @property
    def speakers(self) -> list[SpeakerSettings]:
        return [speaker for speaker in (self.gobgp, self.exabgp) if speaker]

    @property
    def can_ban(self) -> bool:
        return bool(self.hook or self.speakers)

    @property
    def can_filter(self) -> bool:
        return self.hook_filters or any(speaker.flowspec for speaker in self.speakers)

    def hook_takes(self, ban: Ban) -> bool:
        return self.hook_filters if ban.rule else self.hook is not None

    def policy_for(self, target: IPv4Network | IPv6Network, service: str | None) -> Policy:
        holding = [
            (network.prefixlen, local)
            for local in self.policy
            for network in local.networks
            if network.overlaps(target) and network.prefixlen <= target.prefixlen
        ]
        holding += [(-1, local) for local in self.policy if service in local.services]
        policy: Policy = self
        # Of two that are equally narrow, the earlier in the file has the last word.
        holding.reverse()
        for _, local in sorted(holding, key=lambda pair: pair[0]):
            policy = local.over(policy)
        return policy
