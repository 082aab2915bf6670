"""Whole simulated scenarios, drawn from a seed: honest traffic, or a flood laid over some."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from floodline_training.lab.simulated import floods, honest_tcp, honest_udp, views, web_attacks
from floodline_training.lab.simulated.floods import Flood
from floodline_training.lab.simulated.reflection import amplification, mixed_amplification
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
}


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
}
# These can be told only by following connections, which samples and flow records do not allow.
NEED_EVERY_PACKET = ("http-flood", "slowloris")

# What a flood is most often laid over, and up to how many times its own rate.
_NATURAL_BACKGROUND = {
    "game-query-flood": ("game-server", 5),
    "dns-query-flood": ("dns-server", 0.3),
    "syn-flood": ("website", 3),
}
_BACKGROUNDS = ("website", "website", "download", "quic-download", "game-server", "nat-address", "file-server", "calls")
_KNOWN_BY_PAYLOAD = ("http-flood", "game-query-flood", "ssdp-amplification", "server-browser")
_BRIEF = 2.1
_LONG_SCENES, _LONG_SECONDS = ("slowloris", "long-polls", "beacons"), 36


@dataclass(frozen=True)
class View:
    """How a sensor sees traffic."""

    inbound_only: bool = False
    sampling: int = 1
    flows: bool = False

    @property
    def name(self) -> str:
        return f"{'flows' if self.flows else 'packets'} 1:{self.sampling}"


@dataclass(frozen=True)
class Scenario:
    name: str
    traffic: Traffic
    view: View
    target: str
    seconds: float
    # Empty for honest traffic.
    vectors: tuple[str, ...] = ()


def random_view(rng: np.random.Generator, name: str) -> View:
    inbound_only = bool(rng.random() < 0.55)
    if name in (*NEED_EVERY_PACKET, *_LONG_SCENES):
        return View(inbound_only)
    sampling = int(rng.choice((1, 10, 100, 1000), p=(0.66, 0.08, 0.13, 0.13)))
    return View(inbound_only, sampling, bool(rng.random() < (0.2 if sampling == 1 else 0.45)))


def simulate(name: str, seed: int, view: View | None = None, seconds: float | None = None) -> Scenario:
    """The scenario `name`, from HONEST or FLOODS. What is not given is drawn from the seed."""
    entropy = (seed, *name.encode())
    rng = np.random.default_rng((*entropy, 0))
    view = view or random_view(rng, name)
    if seconds is None:
        seconds = _duration(rng, name, view)
    if name in _LONG_SCENES:
        seconds = max(seconds, _LONG_SECONDS)
    carpet = name == "backscatter" or (name not in (*NEED_EVERY_PACKET, *_LONG_SCENES) and rng.random() < 0.12)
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
    )
    vectors = _flood(stage, name) if name in FLOODS else _honest(stage, name)
    traffic = stage.traffic()
    if blank:
        traffic.packets.lead[:] = 0
    traffic = views.inbound_only(traffic) if view.inbound_only else traffic
    traffic = views.as_flows(traffic, rng.choice((1, 10, 60)), rng.random() < 0.3) if view.flows else traffic
    return Scenario(name, traffic, view, stage.target, seconds, vectors)


def _duration(rng: np.random.Generator, name: str, view: View) -> float:
    if view.sampling == 1 and not view.flows and name != "http-flood" and rng.random() < 0.25:
        # Brief captures leave room for the highest rates.
        return float(np.exp(rng.uniform(-3.5, 0.6)))
    if name in ("flash-crowd", "http-flood") or rng.random() < 0.08:
        return float(rng.uniform(7, 13))
    # Many short scenarios teach more than a few long ones. Samples and flow records need their longer window.
    return float(rng.uniform(4, 5) if view.flows or view.sampling > 10 else rng.uniform(_BRIEF, 3))


def _honest(stage: Stage, name: str) -> tuple[str, ...]:
    stage.play(HONEST[name], stage.one_of(0, 0, stage.rng.uniform(0, stage.seconds / 3)))
    if stage.chance(0.2):
        _background(stage, stage.one_of(*_BACKGROUNDS), 3000 * stage.sampling)
    stage.play(honest_udp.background_scans)
    return ()


def _flood(stage: Stage, name: str) -> tuple[str, ...]:
    start = stage.one_of(0, stage.rng.uniform(0, min(stage.seconds / 4, 2)))
    if stage.seconds < _BRIEF:
        # A brief flood has to be a heavy one to be a flood at all.
        rate = stage.between(500 * min(stage.spread, 4), 30_000) * min(stage.spread, 2) / (stage.seconds - start)
        vectors = stage.play(FLOODS[name], start, rate=rate, attack=True)
    else:
        vectors = stage.play(FLOODS[name], start, attack=True)
    flood_rate = stage.attack_rows * stage.sampling / stage.seconds
    if name in _NATURAL_BACKGROUND and stage.chance(0.5):
        background, cover = _NATURAL_BACKGROUND[name]
        _background(stage, background, flood_rate * cover)
    elif stage.chance(0.55):
        background = stage.one_of(*_BACKGROUNDS)
        _background(stage, background, flood_rate * _cover_allowed(name, background))
    stage.play(honest_udp.background_scans)
    return vectors


def _cover_allowed(flood: str, background: str) -> float:
    """How many times the flood's rate the background may have. A flood must stand out, but only in its own class."""
    if background == "download":
        return 30
    if flood in ("syn-flood", "rst-flood", "syn-ack-reflection"):
        return 2 if background in ("website", "nat-address") else 15
    over_tcp = background in ("website", "file-server", "nat-address")
    if flood in ("ack-flood", *NEED_EVERY_PACKET, "several"):
        return 0.4 if over_tcp or flood == "several" else 15
    if flood in ("udp-flood", "udp-socket-flood", "udp-amplification"):
        return 15 if background in ("website", "file-server") else 0.4
    return 2 if background == "nat-address" else 15


def _background(stage: Stage, name: str, most: float) -> None:
    most = min(max(most, 30), 10_000 * stage.sampling / stage.seconds)
    stage.play(HONEST[name], rate=stage.between(most / 20, most))
