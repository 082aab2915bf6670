"""Whole simulated scenarios, drawn from a seed: honest traffic, or a flood laid over some."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from floodline_training.lab.simulated import (
    floods,
    honest_tcp,
    honest_udp,
    lookalikes,
    near_misses,
    views,
    volumes,
    web_attacks,
)
from floodline_training.lab.simulated.floods import Flood
from floodline_training.lab.simulated.reflection import amplification, mixed_amplification, small_reflection
from floodline_training.lab.simulated.stage import Stage, Traffic

HONEST: dict[str, Callable[[Stage], None]] = {
    "website": honest_tcp.website,
    "behind-proxies": honest_tcp.behind_proxies,
    "other-service": honest_tcp.other_service,
    "flash-crowd": honest_tcp.flash_crowd,
    "load-test": honest_tcp.load_test,
    "messaging": honest_tcp.messaging,
    "long-polls": honest_tcp.long_polls,
    "beacons": honest_tcp.beacons,
    "download": honest_tcp.download,
    "upload": honest_tcp.upload,
    "file-server": honest_tcp.file_server,
    "browsing": honest_tcp.browsing,
    "quic-download": honest_udp.quic_download,
    "quic-server": honest_udp.quic_server,
    "video": honest_udp.video,
    "tunnel": honest_udp.tunnel,
    "fragmented": honest_udp.fragmented,
    "calls": honest_udp.calls,
    "game-server": honest_udp.game_server,
    "server-browser": honest_udp.server_browser,
    "telemetry": honest_udp.telemetry,
    "lock-step": honest_udp.lock_step,
    "bittorrent": honest_udp.bittorrent,
    "dns-server": honest_udp.dns_server,
    "dns-resolver": honest_udp.dns_resolver,
    "nat-address": honest_udp.nat_address,
    "monitoring": honest_udp.monitoring,
    "poller": honest_udp.poller,
    "pings": honest_udp.pings,
    "background-scans": honest_udp.background_scans,
    "port-scan": honest_udp.port_scan,
    "backscatter": honest_udp.backscatter,
    "service-down": near_misses.service_down,
    "udp-service-down": near_misses.udp_service_down,
    "deploy": near_misses.deploy,
    "health-checks": near_misses.health_checks,
    "syslog": near_misses.syslog,
    "fleet-poller": near_misses.fleet_poller,
    "polled-prefix": near_misses.polled_prefix,
    "stun-server": near_misses.stun_server,
    "time-server": near_misses.time_server,
    "sip-server": near_misses.sip_server,
    "udp-speed-test": near_misses.udp_speed_test,
    "slow-downloads": near_misses.slow_downloads,
    "busy-router": near_misses.busy_router,
}
# Each of these honest scenes has a flood that copies its packets, from this many a second.
_IMITATED = {
    **dict.fromkeys(("website", "messaging", "download", "upload", "file-server"), volumes.SMALL_STREAM.flood),
    **dict.fromkeys(("quic-server", "calls", "game-server", "lock-step", "dns-server"), volumes.FLEET.flood),
    **dict.fromkeys(("dns-resolver", "fleet-poller", "stun-server", "time-server", "sip-server"), volumes.FLEET.flood),
    **dict.fromkeys(("quic-download", "tunnel", "bittorrent", "video", "telemetry"), volumes.LARGE_STREAM.flood),
}
IMITATIONS = {f"like-{name}": lookalikes.imitation(HONEST[name], least) for name, least in _IMITATED.items()}
"""Only what the target sends tells these from their models, so they are never played inbound only."""


def _several(stage: Stage) -> tuple[str, ...]:
    start, end, rate = stage.start, stage.end, stage.rate(600, 300_000)
    names = stage.rng.choice(
        ["syn-flood", "udp-flood", "icmp-flood", "dns-amplification", "ntp-amplification"], 3, False
    )
    played = [stage.play(FLOODS[name], start, end, rate=rate * stage.between(0.2, 0.5), attack=True) for name in names]
    return tuple(vector for vectors in played for vector in vectors)


FLOODS: dict[str, Flood] = {
    "syn-flood": floods.syn_flood,
    "ack-flood": floods.ack_flood,
    "rst-flood": floods.rst_flood,
    "syn-ack-reflection": floods.syn_ack_reflection,
    "udp-flood": floods.udp_flood,
    "udp-socket-flood": floods.udp_socket_flood,
    "icmp-flood": floods.icmp_flood,
    "fragment-flood": floods.fragment_flood,
    "gre-flood": floods.gre_flood,
    "ip-flood": floods.protocol_flood,
    "dns-query-flood": floods.dns_query_flood,
    "game-query-flood": floods.game_query_flood,
    "dns-amplification": amplification(53),
    "ntp-amplification": amplification(123),
    "ssdp-amplification": amplification(1900),
    "cldap-amplification": amplification(389),
    "memcached-amplification": amplification(11211),
    "snmp-amplification": amplification(161),
    "other-amplification": amplification(19, 111, 137, 500, 4500, 1434, 3702, 5353, 5683, 37810, 47808),
    "mixed-amplification": mixed_amplification,
    "udp-amplification": amplification(),
    "http-flood": web_attacks.http_flood,
    "slowloris": web_attacks.slowloris,
    "several": _several,
    "connection-flood": web_attacks.connection_flood,
    "slow-read": web_attacks.slow_read,
    "ack-socket-flood": lookalikes.ack_socket_flood,
    "udp-bot-flood": lookalikes.udp_bot_flood,
    "port-sweep-flood": lookalikes.port_sweep_flood,
    "request-flood": lookalikes.request_flood,
    "served-port-flood": lookalikes.served_port_flood,
    "spraying-flood": lookalikes.spraying_flood,
    "quic-flood": lookalikes.quic_flood,
    "small-amplification": small_reflection,
    **IMITATIONS,
}
# These can be told only by following connections, which samples and flow records do not allow.
NEED_EVERY_PACKET = ("http-flood", "slowloris", "connection-flood", "slow-read")

_TCP_IMITATIONS = ("like-website", "like-messaging", "like-download", "like-upload", "like-file-server")
_REPLY_IMITATIONS = ("like-dns-resolver", "like-fleet-poller")
FAMILIES = {
    "SYN": ("syn-flood", "port-sweep-flood"),
    "ACK": ("ack-flood", "ack-socket-flood", *_TCP_IMITATIONS),
    "RST and SYN-ACK": ("rst-flood", "syn-ack-reflection"),
    "UDP": (
        *("udp-flood", "udp-socket-flood", "udp-bot-flood", "request-flood", "quic-flood"),
        *("served-port-flood", "spraying-flood"),
        *(name for name in IMITATIONS if name not in (*_TCP_IMITATIONS, *_REPLY_IMITATIONS, "like-dns-server")),
    ),
    "ICMP": ("icmp-flood",),
    "GRE and odd protocols": ("gre-flood", "ip-flood"),
    "DNS and game queries": ("dns-query-flood", "game-query-flood", "like-dns-server"),
    "reflection": (*(name for name in FLOODS if name.endswith("amplification")), *_REPLY_IMITATIONS),
}
"""Floods that are near twins, and so are left out of training together to see whether the forests find them anyway."""

# What a flood is most often laid over, and up to how many times its own rate.
_NATURAL_BACKGROUND = {
    "game-query-flood": ("game-server", 5),
    "dns-query-flood": ("dns-server", 0.3),
    "syn-flood": ("website", 3),
}
_BACKGROUNDS = ("website", "website", "download", "quic-download", "game-server", "nat-address", "file-server", "calls")
_KNOWN_BY_PAYLOAD = ("http-flood", "game-query-flood", "ssdp-amplification", "server-browser")
_BRIEF = 2.1
_LONG_SCENES, _LONG_SECONDS = ("slowloris", "long-polls", "beacons", "slow-read", "slow-downloads"), 36
# These run well before they go wrong, which takes a few seconds to show.
_MISHAPS, _MISHAP_SECONDS = ("service-down", "udp-service-down", "deploy"), 4
ON_A_PREFIX = ("backscatter", "busy-router", "polled-prefix", "spraying-flood")
# These slow down when a link is full, so they may fill it.
_YIELDING = ("download", "upload", "quic-download")
_SMALLEST_LINK = 10e6


@dataclass(frozen=True)
class View:
    """How a sensor sees traffic."""

    inbound_only: bool = False
    sampling: int = 1
    flows: bool = False

    @property
    def name(self) -> str:
        return f"{'flows' if self.flows else 'packets'} 1:{self.sampling}"

    def of(self, traffic: Traffic, active_timeout: float = 10, coarse: bool = False) -> Traffic:
        """What the sensor sees of traffic that its stage has already sampled."""
        traffic = views.inbound_only(traffic) if self.inbound_only else traffic
        return views.as_flows(traffic, active_timeout, coarse) if self.flows else traffic


@dataclass(frozen=True)
class Scenario:
    name: str
    traffic: Traffic
    view: View
    target: str
    seconds: float
    # Empty for honest traffic.
    vectors: tuple[str, ...] = ()
    # Traffic before this time is the target's past, which is honest.
    onset: float = 0
    # 0 where the sensor does not know it.
    link_bits_per_second: float = 0


def sparse_view(rng: np.random.Generator) -> View:
    """As a router shows traffic: in samples, or in flow records that are mostly made of samples."""
    sampling = int(rng.choice((1, 10, 50, 100, 1000), p=(0.08, 0.12, 0.15, 0.2, 0.45)))
    return View(bool(rng.random() < 0.45), sampling, sampling == 1 or bool(rng.random() < 0.45))


def needs_every_packet(name: str) -> bool:
    return name in (*NEED_EVERY_PACKET, *_LONG_SCENES)


def random_view(rng: np.random.Generator, name: str) -> View:
    inbound_only = bool(rng.random() < 0.55) and name not in IMITATIONS
    if needs_every_packet(name):
        return View(inbound_only)
    sampling = int(rng.choice((1, 10, 100, 1000), p=(0.66, 0.08, 0.13, 0.13)))
    return View(inbound_only, sampling, bool(rng.random() < (0.2 if sampling == 1 else 0.45)))


def simulate(
    name: str,
    seed: int,
    view: View | None = None,
    seconds: float | None = None,
    past: float = 0,
    rate: float | None = None,
) -> Scenario:
    """The scenario `name`, from HONEST or FLOODS, after `past` seconds. What is not given is drawn from the seed.

    `rate` is a flood's packets a second. One that needs more to be a flood at all takes more.
    """
    entropy = (seed, *name.encode())
    rng = np.random.default_rng((*entropy, 0))
    view = view or random_view(rng, name)
    if name in IMITATIONS:
        view = replace(view, inbound_only=False)
    if seconds is None:
        seconds = _duration(rng, name, view)
    if name in _LONG_SCENES:
        seconds = max(seconds, _LONG_SECONDS)
    if name in _MISHAPS:
        seconds = max(seconds, _MISHAP_SECONDS)
    carpet = name in ON_A_PREFIX or (not needs_every_packet(name) and rng.random() < 0.12)
    # Some captures keep no payload, or blank it.
    blank = name not in _KNOWN_BY_PAYLOAD and rng.random() < 0.15
    stage = Stage(
        (*entropy, 1),
        seconds,
        version=6 if rng.random() < 0.3 else 4,
        sampling=view.sampling,
        spread=int(rng.integers(12, 255)) if carpet else 1,
        epoch=1_700_000_000 + rng.random(),
        shapes_floods=True,
        shows_payload=not (blank or view.flows),
        shows_replies=not view.inbound_only,
        past=past,
    )
    vectors = _flood(stage, name, rate) if name in FLOODS else _honest(stage, name)
    stage.play(honest_udp.background_scans, -past)
    traffic = stage.traffic()
    link = _link(np.random.default_rng((*entropy, 2)), traffic, may_fill=name in (*FLOODS, *_YIELDING))
    if blank:
        traffic.packets.lead[:] = 0
    traffic = view.of(traffic, rng.choice((1, 10, 60)), rng.random() < 0.3)
    return Scenario(name, traffic, view, stage.target, seconds, vectors, stage.epoch, link)


def _link(rng: np.random.Generator, traffic: Traffic, may_fill: bool) -> float:
    """Unknown, full, or with room to spare. A link with room says nothing of the label."""
    packets = traffic.packets.take(traffic.inbound)
    if not len(packets) or rng.random() < 0.35:
        return 0
    elapsed = packets.time - packets.time[0]
    bits = np.bincount(elapsed.astype(int), packets.weight * packets.length * 8.0)
    peak = bits.max() / np.clip(elapsed[-1], 0.02, 1)
    used = rng.uniform(0.85, 1) if may_fill and rng.random() < 0.25 else np.exp(rng.uniform(np.log(0.002), np.log(0.7)))
    return float(max(peak / used, _SMALLEST_LINK))


def _duration(rng: np.random.Generator, name: str, view: View) -> float:
    if view.sampling == 1 and not view.flows and name != "http-flood" and rng.random() < 0.25:
        # Brief captures leave room for the highest rates.
        return float(np.exp(rng.uniform(-3.5, 0.6)))
    if name in ("flash-crowd", "http-flood") or rng.random() < 0.08:
        return float(rng.uniform(7, 13))
    # Many short scenarios teach more than a few long ones. Samples and flow records need their longer window.
    return float(rng.uniform(4, 5) if view.flows or view.sampling > 10 else rng.uniform(_BRIEF, 3))


def _honest(stage: Stage, name: str) -> tuple[str, ...]:
    """Steady through the past, or new, or a surge of what the past had less of."""
    is_steady = name in _MISHAPS or (name != "flash-crowd" and stage.chance(0.5))
    stage.play(HONEST[name], -stage.past if is_steady else stage.one_of(0, stage.rng.uniform(0, stage.seconds / 3)))
    if stage.past and not is_steady and stage.chance(0.5):
        _background(stage, "website" if name == "flash-crowd" else name, 500)
    if stage.chance(0.35):
        _background(stage, stage.one_of(*_BACKGROUNDS), 3000 * stage.sampling)
    return ()


def _flood(stage: Stage, name: str, rate: float | None) -> tuple[str, ...]:
    start = stage.one_of(0, stage.rng.uniform(0, min(stage.seconds / 4, 2)))
    if rate is None and stage.seconds < _BRIEF:
        # A brief flood has to be a heavy one to be a flood at all.
        rate = stage.between(500 * min(stage.spread, 4), 30_000) * min(stage.spread, 2) / (stage.seconds - start)
    vectors = stage.play(FLOODS[name], start, rate=rate, attack=True)
    flood_rate = stage.attack_rows * stage.sampling / stage.seconds
    if name in _NATURAL_BACKGROUND and stage.chance(0.5):
        background, cover = _NATURAL_BACKGROUND[name]
        _background(stage, background, flood_rate * cover)
    elif name in IMITATIONS:
        # A silent victim must be seen to answer others, or the sensor might just be blind to its answers.
        stage.play(honest_tcp.website, -stage.past, rate=stage.between(50, 500) * stage.sampling**0.6)
    elif stage.chance(0.8 if stage.past else 0.55):
        background = stage.one_of(*_BACKGROUNDS)
        _background(stage, background, flood_rate * _cover_allowed(name, background))
    return vectors


def _cover_allowed(flood: str, background: str) -> float:
    """How many times the flood's rate the background may have. A flood must stand out, but only in its own class."""
    if background == "download":
        return 30
    if flood in ("syn-flood", "rst-flood", "syn-ack-reflection"):
        return 2 if background in ("website", "nat-address") else 15
    over_tcp = background in ("website", "file-server", "nat-address")
    if flood in ("ack-flood", "ack-socket-flood", *NEED_EVERY_PACKET, "several"):
        return 0.4 if over_tcp or flood == "several" else 15
    if flood in (*FAMILIES["UDP"], "udp-amplification", "small-amplification"):
        return 15 if background in ("website", "file-server") else 0.4
    return 2 if background == "nat-address" else 15


def _background(stage: Stage, name: str, most: float) -> None:
    most = min(max(most, 30), 10_000 * stage.sampling / (stage.seconds + stage.past / 3))
    stage.play(HONEST[name], -stage.past, rate=stage.between(most / 20, most))
