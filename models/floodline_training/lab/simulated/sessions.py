"""Simulated TCP connections and UDP streams, from which the scenes are built."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from floodline_agent.detect.measure.traffic_class import word
from floodline_common.protocols import ACK, FIN, PSH, RST, SYN
from floodline_training.lab.simulated.stage import Leads, Numbers, Peers, Stage

Sizes = Callable[[int], Numbers]

GET, TLS_RECORD = word(b"GET "), 0x17030301
FULL_SIZE = 1500
# The TCP headers of a SYN from Linux, Windows and Apple's systems. Some small stacks send no options at all.
_SYN_HEADERS = (40, 32, 44)


def steady(size: float) -> Sizes:
    return lambda count: np.full(count, int(size))


def varied(stage: Stage, typical: float, spread: float) -> Sizes:
    return lambda count: np.maximum(typical * stage.rng.lognormal(0, spread, count), 1)


def mixed(stage: Stage, small: Sizes, large: Sizes, large_share: float) -> Sizes:
    return lambda count: np.where(stage.rng.random(count) < large_share, large(count), small(count))


@dataclass(frozen=True)
class Connections:
    """Some TCP connections. The remote end is the client unless `outgoing` is set."""

    stage: Stage
    peers: Peers
    opened: Numbers
    delay: Numbers
    header: Numbers
    outgoing: bool = False

    @classmethod
    def at(
        cls, stage: Stage, peers: Peers, opened: Numbers, *, near: bool = False, outgoing: bool = False
    ) -> "Connections":
        """`near` peers are a few alike machines close by; the others are all kinds, anywhere."""
        count = len(opened)
        if stage.start + stage.past > 1:
            # The sensor was watching before this scene, so it sees each handshake.
            opened = np.where(opened < stage.start, stage.start + stage.rng.random(count) / 2, opened)
        if near:
            delay, system = np.full(count, stage.between(1e-4, 0.05)), np.full(count, stage.one_of(0, 0, 1, 2))
        else:
            delay = stage.between(0.01, 0.15) * stage.rng.lognormal(0, 0.6, count)
            system = stage.rng.choice(3, count, p=stage.rng.dirichlet((3, 2, 1.5)))
        header = np.full(count, 20) if stage.chance(0.15) else np.array(_SYN_HEADERS)[system]
        return cls(stage, peers, opened, delay, header, outgoing)

    def take(self, index: Numbers) -> "Connections":
        return replace(
            self,
            peers=self.peers.take(index),
            opened=self.opened[index],
            delay=self.delay[index],
            header=self.header[index],
        )

    def send(
        self,
        from_client: bool,
        time: ArrayLike,
        flags: ArrayLike,
        payload: ArrayLike | Sizes = 0,
        *,
        lead: ArrayLike | None = None,
        count: ArrayLike = 1,
        over: ArrayLike = 0,
    ) -> None:
        # Windows sends no timestamps, so its later headers are bare.
        header = self.header if np.any(np.asarray(flags) & SYN) else np.where(self.header <= 32, 20, 32)
        inbound = from_client != self.outgoing
        self.stage.send(
            self.peers, time, payload, inbound=inbound, flags=flags, lead=lead, header=header, count=count, over=over
        )

    def shake_hands(self) -> Numbers:
        """Returns when each connection is ready."""
        ready: Numbers = self.opened + self.delay
        self.send(True, self.opened, SYN)
        self.send(False, ready - 2e-5 if self.outgoing else self.opened + 2e-5, SYN | ACK)
        self.send(True, ready, ACK)
        return ready + 2e-5

    def ask(
        self, time: Numbers, request: ArrayLike | Sizes, lead: int, segments: ArrayLike, wait: ArrayLike = 0.002
    ) -> Numbers:
        """One request each, and its reply. Returns when the reply has been acknowledged."""
        segments = np.broadcast_to(segments, len(time))
        self.send(True, time, PSH | ACK, request, lead=lead)
        self.send(False, time + 2e-5, ACK, count=np.broadcast_to(wait, len(time)) > 0.04)
        start, span = time + wait, self.delay * np.log2(1 + segments / 10) + segments * 1e-4
        self.send(False, start, ACK, FULL_SIZE, count=segments - 1, over=span)
        self.send(False, start + span, PSH | ACK, varied(self.stage, 400, 0.8))
        self.send(True, start + self.delay, ACK, count=segments // 2, over=span)
        done: Numbers = start + span + self.delay
        self.send(True, done, ACK)
        return done + 2e-5

    def close(self, time: Numbers, reset_share: float) -> None:
        resets = self.stage.rng.random(len(time)) < reset_share
        by_client, repeats = self.stage.chance(0.6), self.stage.one_of(1, 1, self.stage.count(1, 30))
        self.send(by_client, time, self.stage.one_of(RST, RST | ACK), count=resets * repeats, over=0.01)
        self.send(True, time, FIN | ACK, count=~resets)
        self.send(False, time + 2e-5, FIN | ACK, count=~resets)
        self.send(True, time + self.delay, ACK, count=~resets)

    def browse(self, requests: Numbers, request: Sizes, lead: int, segments: float, wait: ArrayLike = 0.002) -> None:
        """Whole connections: a handshake, some requests with pauses between them, and a close."""
        stage = self.stage
        time = self.shake_hands()
        pause = stage.between(0.01, 0.8)
        for turn in range(int(requests.max(initial=0))):
            active = np.flatnonzero(requests > turn)
            sizes = np.ceil(segments * stage.rng.lognormal(-0.5, 1, len(active))).astype(int)
            waits = np.broadcast_to(wait, len(time))[active]
            time[active] = self.take(active).ask(time[active], request, lead, sizes, waits)
            time[active] += stage.rng.exponential(pause, len(active)) * (requests[active] > 1)
        self.close(time, stage.one_of(0.0, 0.05, 0.2, 0.5, 1.0))


def stream(
    stage: Stage, peers: Peers, rates: ArrayLike, sizes: Sizes, *, inbound: bool = True, lead: Leads = None
) -> None:
    """Each pair of peers sends at its rate for the whole scene."""
    count = stage.rng.poisson(np.broadcast_to(rates, len(peers.remote)) * stage.duration)
    stage.send(peers, stage.start, sizes, inbound=inbound, lead=lead, count=count, over=stage.duration)


def shares(stage: Stage, count: int, spread: float) -> Numbers:
    """Unequal shares that add up to 1."""
    odds = stage.rng.lognormal(0, spread, count)
    return np.asarray(odds / odds.sum())
