"""Simulated amplification: the replies of other people's servers to forged requests."""

import numpy as np

from floodline_agent.detect.measure.traffic_class import DNS_REPLY_BIT, HTTP_REPLY, REFLECTOR_PORTS, word
from floodline_common.protocols import UDP
from floodline_training.lab.simulated import volumes
from floodline_training.lab.simulated.floods import MTU_PAYLOAD, Flood, aimed, draw_senders, send_datagrams
from floodline_training.lab.simulated.honest_udp import dns_leads, rebuff, refuse
from floodline_training.lab.simulated.sessions import Sizes, mixed, steady, varied
from floodline_training.lab.simulated.stage import Stage

# These send large replies, and so can do harm through a single server.
_STRONG = (19, 53, 123, 389, 1900, 11211)


def reflected_sizes(stage: Stage, port: int) -> tuple[Sizes, int | None]:
    """What a service's amplified replies look like: their sizes, and their first word unless that varies."""
    match port:
        case 53:
            return varied(stage, stage.between(750, 4000), stage.rng.uniform(0, 0.3)), None
        case 123:
            return mixed(
                stage, varied(stage, 200, 0.5), steady(stage.one_of(440, 440, 468)), stage.rng.uniform(0.7, 1)
            ), 0xD700032A
        case 1900:
            return varied(stage, 310, 0.12), HTTP_REPLY
        case 389:
            return varied(stage, stage.between(1300, 3000), 0.1), 0x30840000
        case 11211:
            return mixed(stage, varied(stage, 600, 0.5), steady(1400), stage.one_of(1, 0.95, 0.5)), stage.one_of(
                None, 0
            )
        case 19:
            return varied(stage, stage.between(256, 3000), stage.one_of(0, 0.5)), 0x20212223
        case 161:
            return mixed(stage, varied(stage, 60, 0.4), varied(stage, 1400, 0.4), stage.between(0.03, 1)), 0x30820500
        case _:
            size = stage.between(100 if port in REFLECTOR_PORTS else 220, 1400)
            return varied(stage, size, stage.one_of(0, 0.05, 0.2, 0.4)), 0 if port == 4500 else stage.one_of(
                int(stage.leads(1)[0]), 0, None
            )


def amplification(*ports: int) -> Flood:
    """From one of `ports`, or from a port on no list if none is given."""

    def flood(stage: Stage) -> tuple[str, ...]:
        port = stage.one_of(*ports) if ports else stage.one_of(stage.count(20_000, 32_000), stage.count(1025, 65_000))
        sizes, lead = reflected_sizes(stage, port)
        rate = stage.rate(100 if ports else 150, 400_000)
        # Patched servers reflect without amplifying, all with the same refusal.
        is_patched = port == 53 and rate > 2000 and stage.chance(0.2)
        sizes = steady(stage.count(30, 600)) if is_patched else sizes
        pieces = np.ceil((sizes(50) + 8) / MTU_PAYLOAD).mean()
        is_strong = port in _STRONG and not is_patched
        servers = (
            stage.one_of(stage.count(1, 4), *[stage.count(3, 20_000)] * 3) if is_strong else stage.count(30, 20_000)
        )
        senders = draw_senders(stage, rate / pieces, servers, stage.rng.uniform(0, 0.9 if is_strong else 0.5))
        count = len(senders)
        few = stage.ports(8)[stage.rng.integers(0, stage.count(1, 8), count)]
        hit = stage.one_of(80, few, few, stage.ports(count), stage.ports(servers)[senders.index])
        random_ports = port == 1900 and servers > 4 and stage.chance(0.3)
        peers = aimed(stage, senders, stage.ports(servers)[senders.index] if random_ports else port, hit, UDP)
        leads = stage.one_of(dns_leads(stage, count, DNS_REPLY_BIT), 0x12348180) if port == 53 else lead
        send_datagrams(stage, peers, senders.times, sizes(count), leads)
        if stage.chance(0.3):
            rebuff(stage, peers.take(np.unique(senders.index, return_index=True)[1]))
        # Flow records cannot tell SSDP from a random port, and large replies are mostly fragments.
        others = ("udp-flood",) * random_ports + ("fragment-flood",) * bool(pieces > 1.1)
        return (f"{REFLECTOR_PORTS.get(port, 'udp')}-amplification", *others)

    return flood


def small_reflection(stage: Stage) -> tuple[str, ...]:
    """Short replies from many servers of any service. They amplify little, but hide the attacker."""
    port, size, lead = stage.one_of(
        (53, stage.between(30, 200), None),
        (53, stage.between(30, 200), None),
        (123, 48, 0x240203E8),
        (3478, stage.between(32, 120), 0x01010044),
        (1194, stage.one_of(14, 26), 0x40000000 | int(stage.leads(1)[0]) >> 8),
        (5060, stage.between(300, 500), word(b"SIP/")),
        (443, stage.between(30, 1250), None),
        (stage.one_of(*REFLECTOR_PORTS), stage.between(12, 200), int(stage.leads(1)[0])),
        (stage.count(1, 65535), stage.between(12, 200), int(stage.leads(1)[0])),
    )
    scattered = stage.chance(0.4)
    # With the questions unseen, a client of these services is known only by its modest rate.
    has_twin = not stage.shows_replies and (port in (53, 123, 161, 443) if scattered else port in (123, 161))
    rate = stage.heavy_rate(volumes.FLEET.flood) if has_twin else stage.rate(400, 400_000)
    servers = stage.count(300, 20_000)
    senders = draw_senders(stage, rate, servers, stage.rng.uniform(0, 0.5), flat=has_twin)
    count = len(senders)
    hit = stage.one_of(stage.ports(count), stage.ports(servers)[senders.index])
    peers = aimed(stage, senders, port, hit if scattered else stage.one_of(80, 443, stage.ports(1)[0]), UDP)
    sizes = varied(stage, size, 0 if port == 123 else stage.one_of(0, 0.1, 0.4))
    leads = dns_leads(stage, count, DNS_REPLY_BIT | stage.one_of(0x180, 0x105)) if port == 53 else lead
    stage.send(peers, senders.times, sizes, lead=leads, sampled=True)
    if stage.chance(0.4):
        refuse(stage, peers, senders.times)
    return (f"{REFLECTOR_PORTS.get(port, 'udp')}-amplification", "udp-amplification")


def mixed_amplification(stage: Stage) -> tuple[str, ...]:
    """Several services at once, as those who sell attacks mix them."""
    start, end, rate = stage.start, stage.end, stage.rate(600, 400_000)
    ports = stage.rng.choice(list(REFLECTOR_PORTS), stage.count(2, 5), replace=False).tolist()
    played = [stage.play(amplification(port), start, end, rate=rate / len(ports), attack=True) for port in ports]
    return tuple(vector for vectors in played for vector in vectors)
