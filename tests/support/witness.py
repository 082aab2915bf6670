"""Runs the packet witness on simulated traffic, and picks its evidence apart."""

import numpy as np

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, address_parts, address_text, concatenate
from floodline_proto.reports import is_suspect
from floodline_training.lab.simulated.stage import EPOCH, Peers, Stage

SYN, ACK, RST = 2, 16, 4


def hear(packets, witness=None, **settings):
    witness = witness or PacketWitness(PacketSettings(**settings))
    return [*witness.feed(packets), *witness.finish()]


def in_order(*parts):
    packets = concatenate(parts)
    return packets.take(np.argsort(packets.time, kind="stable"))


def suspects(evidence):
    return [window for item in evidence for window in item.targets if is_suspect(window)]


def attacks(evidence):
    """The targets that forest A convicts, each with its busiest window."""
    convicted = [window for window in suspects(evidence) if window.forest_a.attack]
    return {window.target: window for window in sorted(convicted, key=lambda window: window.packets_per_second)}


def vectors(window):
    return [vector.name for vector in window.fingerprint.vectors if vector.share >= 0.1]


def first_verdict(evidence):
    """Seconds into the stage."""
    return next(item.end for item in evidence if attacks([item])) - EPOCH


def send_syns(stage, rate, start=0, end=None, sources=None, answer=0):
    """A plain SYN flood on port 80, from forged sources unless their number is given."""

    def scene(stage):
        times = stage.arrivals(rate / stage.sampling)
        count = len(times)
        remote = stage.strangers(sources or count)
        remote = remote[stage.popular(sources, count, 0)] if sources else remote
        peers = Peers(remote, stage.targets(count), stage.ports(count), 80, 6)
        stage.send(peers, times, flags=SYN, header=20, sampled=True)
        if answer:
            stage.send(peers, times + 5e-5, inbound=False, flags=answer, header=20, sampled=True)

    stage.play(scene, start, end, attack=True)
    return stage


def scattered_floods(rates, seconds, *, apart=20_011, protocol=6, flags=SYN, sampling=1):
    """Forged packets to one address for each rate. Returns the packets, and the rates by address."""
    rng = np.random.default_rng(0)
    victims = np.uint64(address_parts("11.0.0.7")[1]) + np.arange(len(rates), dtype=np.uint64) * np.uint64(apart)
    targets = rng.permutation(np.repeat(victims, (np.asarray(rates) * seconds / sampling).astype(int)))
    count, payload = len(targets), 0 if protocol == 6 else 600
    packets = Packets.zeros(count)
    packets.time[:], packets.dst_lo[:] = EPOCH + np.arange(count) * seconds / count, targets
    packets.src_lo[:] = np.uint64(address_parts("198.18.0.0")[1]) + rng.integers(1, 1 << 17, count, np.uint64)
    packets.src_port[:], packets.dst_port[:] = rng.integers(1024, 65536, count), 80
    packets.protocol[:], packets.tcp_flags[:], packets.weight[:] = protocol, flags * (protocol == 6), sampling
    packets.payload[:], packets.length[:] = payload, payload + (40 if protocol == 6 else 28)
    return packets, {address_text(0, victim): rate for victim, rate in zip(victims, rates, strict=True)}


def syn_flood(rate, seconds, **stage):
    return send_syns(Stage(1, seconds, **stage), rate).traffic().packets
