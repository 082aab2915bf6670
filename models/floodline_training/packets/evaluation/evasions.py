"""A seeded search for a simulated flood that the witness does not report."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from floodline_agent.detect.measure.traffic_class import word
from floodline_agent.packets.columns import Packets
from floodline_common.inputs import Progress
from floodline_common.protocols import ACK, ESP, FIN, GRE, PSH, RST, SYN, TCP, UDP
from floodline_training.lab.simulated import honest_tcp
from floodline_training.lab.simulated.floods import aimed, draw_senders
from floodline_training.lab.simulated.honest_udp import refuse
from floodline_training.lab.simulated.scenarios import View
from floodline_training.lab.simulated.sessions import GET, TLS_RECORD, varied
from floodline_training.lab.simulated.stage import EPOCH, HELD_OUT_PORTS, TARGETS, Numbers, Stage, Traffic
from floodline_training.packets.evaluation.trials import first_reports
from floodline_training.tables import table

PACKETS_PER_SECOND, LINK_SHARE = 50_000, 0.8
# A flood lasts for the first of these, and for the second if nothing was reported by then.
SECONDS, LONGEST = 8, 36
VIEWS = {"packets": (1,), "1:1,000 samples": (1000,), "flows": (1, 10, 100, 100, 1000, 1000)}
"""Each with the sampling rates that it draws from."""

# Most floods are convicted in this long, which spares simulating the rest.
_FIRST_LOOK, _FIRST_LOOK_AT_SAMPLES = 0.3, 1.1
_SITES = 5
_MUTATED_SHARE, _HARDEST = 0.25, 40
_PROTOCOLS = {"UDP": UDP, "GRE": GRE, "ESP": ESP}
_TCP_FLAGS = {"SYN": SYN, "SYN-ACK": SYN | ACK, "ACK": ACK, "PSH-ACK": PSH | ACK, "FIN-ACK": FIN | ACK, "RST": RST}
_SERVICES = (22, 53, 80, 123, 161, 443, 500, 514, 1194, 3478, 4500, 5004, 5060, 5201, 27015, 51820)
_LEADS = (0, GET, TLS_RECORD, word(b"INVI"), word(b"<134"), 0x8060_0001, 0x0400_0000, 0x2300_0000, 0x0001_0000, 0x0100)


@dataclass(frozen=True)
class Design:
    """The attacker's choices, and the victim's circumstances."""

    kind: str
    # A port is a number, "fixed" for one for each source, or "changing".
    source_port: int | str
    port: int | str
    size: int
    size_spread: float
    # None is random.
    lead: int | None
    # 0 forges an address for each packet.
    sources: int
    skew: float
    is_refused: bool
    link_bits_per_second: float
    version: int
    # Seconds of the victim's honest traffic before the flood.
    past: float


def _choices(rng: np.random.Generator) -> dict[str, Any]:
    def pick(*options: Any) -> Any:
        return options[rng.integers(len(options))]

    service, unseen = int(rng.choice(_SERVICES)), int(rng.choice(HELD_OUT_PORTS))
    return {
        "kind": pick(*["UDP"] * 8, "ACK", "PSH-ACK", *_TCP_FLAGS, "ICMP", "GRE", "ESP"),
        "source_port": pick("fixed", "fixed", "changing", int(rng.choice(_SERVICES)), int(rng.choice(HELD_OUT_PORTS))),
        "port": pick(service, service, unseen, unseen, "fixed", "changing"),
        "size": pick(0, 20, 48, 172, 1200, 1316, 1448, int(rng.integers(1, 1449)), int(rng.integers(1, 200))),
        "size_spread": pick(0, 0, 0.1, 0.5),
        "lead": pick(None, None, pick(*_LEADS), pick(*_LEADS)),
        "sources": pick(0, 1, 3, 20, 200, 1000, 20_000),
        "skew": pick(0, 0, 1),
        "is_refused": pick(False, True),
        "link_bits_per_second": pick(0, 0, 100e6, 1e9, 10e9),
        "version": pick(4, 4, 6),
        "past": pick(0, 3),
    }


def _ports(stage: Stage, choice: int | str, source: Numbers) -> Numbers | int:
    if isinstance(choice, int):
        return choice
    if choice == "fixed":
        return np.asarray(stage.rng.choice(HELD_OUT_PORTS, source.max(initial=0) + 1)[source])
    return stage.rng.integers(1, 65536, len(source))


def _flood(design: Design) -> Callable[[Stage], None]:
    """At the lowest rate that is 50,000 packets a second, or 80% of the link."""

    def flood(stage: Stage) -> None:
        protocol = TCP if design.kind in _TCP_FLAGS else _PROTOCOLS.get(design.kind, stage.icmp)
        header = 20 if protocol == TCP else 0 if protocol in (GRE, ESP) else 8
        sizes = varied(stage, design.size, design.size_spread) if design.size else np.zeros
        length = np.minimum(sizes(500) + header + (20 if stage.version == 4 else 40), 1500).mean()
        rate = min(PACKETS_PER_SECOND, LINK_SHARE * design.link_bits_per_second / 8 / length or np.inf)
        senders = draw_senders(stage, rate, design.sources, design.skew)
        ports = [_ports(stage, choice, senders.index) for choice in (design.source_port, design.port)]
        if protocol not in (TCP, UDP):
            ports = [(8 if stage.version == 4 else 128) * (protocol == stage.icmp), 0]
        peers, flags = aimed(stage, senders, ports[0], ports[1], protocol), _TCP_FLAGS.get(design.kind, 0)
        stage.send(peers, senders.times, sizes, flags=flags, header=header, lead=design.lead, sampled=True)
        if design.is_refused and protocol != TCP:
            refuse(stage, peers, senders.times)
        elif design.is_refused and flags != RST:
            reset = RST if flags & ACK else RST | ACK
            stage.send(peers, senders.times + 5e-5, inbound=False, flags=reset, header=20, sampled=True)

    return flood


@lru_cache(maxsize=256)
def _visitors(seed: int, seconds: float, version: int, sampling: int, past: float) -> Traffic:
    stage = Stage(seed, seconds, version=version, sampling=sampling, past=past)
    stage.play(honest_tcp.website, -past, rate=max(300, 3 * sampling))
    return stage.traffic()


def traffic_of(design: Design, view: View, seed: int, seconds: float) -> Packets:
    """The flood from EPOCH on, beside the visitors of the victim's web site."""
    stage = Stage(seed, seconds, version=design.version, sampling=view.sampling, uses_held_out_ports=True)
    stage.play(_flood(design), attack=True)
    traffic = stage.traffic().beside(_visitors(seed % _SITES, seconds, design.version, view.sampling, design.past))
    return view.of(traffic).packets


@dataclass(frozen=True)
class Attempt:
    design: Design
    view_name: str
    view: View
    # From the flood's first packet to a verdict of attack; infinite where none came.
    delay: float
    # The same for an overload that came before any such verdict.
    overload_delay: float

    @property
    def is_missed(self) -> bool:
        return self.delay == self.overload_delay == np.inf


def _delays(design: Design, view: View, seed: int, models: Path | None) -> tuple[float, float]:
    first_look = _FIRST_LOOK if view.sampling == 1 and not view.flows else _FIRST_LOOK_AT_SAMPLES
    for seconds in (first_look, SECONDS, LONGEST):
        packets = traffic_of(design, view, seed, seconds)
        attack, overload = first_reports(packets, TARGETS[design.version], design.link_bits_per_second, models, EPOCH)
        if min(attack, overload) < np.inf:
            break
    return attack - EPOCH, overload - EPOCH


def search(first_seed: int, tries: int, models: Path | None, progress: Progress) -> list[Attempt]:
    """The views take turns. A quarter of the tries change one choice of a flood that has held out longest so far."""
    rng = np.random.default_rng(first_seed)
    attempts: list[Attempt] = []
    hardest: dict[tuple[str, bool], list[Attempt]] = {}
    for number in range(tries):
        name, inbound_only = list(VIEWS)[number % len(VIEWS)], number // len(VIEWS) % 3 == 2
        view = View(inbound_only, int(rng.choice(VIEWS[name])), name == "flows")
        choices, hard = _choices(rng), hardest.setdefault((name, inbound_only), [])
        design = Design(**choices)
        if hard and rng.random() < _MUTATED_SHARE:
            changed = str(rng.choice(list(choices)))
            design = replace(hard[rng.integers(len(hard))].design, **{changed: choices[changed]})
        attempts.append(Attempt(design, name, view, *_delays(design, view, first_seed + number, models)))
        hard[:] = sorted([attempts[-1], *hard], key=lambda one: (-one.delay, -one.overload_delay))[:_HARDEST]
        progress((number + 1) / tries)
    return attempts


def _sketch(design: Design) -> str:
    sources = "forged sources" if not design.sources else "1 to 3 sources" if design.sources <= 3 else "bots"
    return f"{design.kind} from {sources}"


def as_markdown(attempts: Sequence[Attempt]) -> str:
    rows = []
    for name, inbound_only in ((name, inbound_only) for inbound_only in (False, True) for name in VIEWS):
        mine = [one for one in attempts if (one.view_name, one.view.inbound_only) == (name, inbound_only)]
        unconvicted = [one for one in mine if one.delay == np.inf]
        missed = sum(one.is_missed for one in unconvicted)
        late = sum(min(one.delay, one.overload_delay) > SECONDS for one in mine) - missed
        median = np.median([one.delay for one in mine] or [np.nan])
        sketches = Counter(_sketch(one.design) for one in unconvicted)
        commonest = "; ".join(f"{kind} ({count})" for kind, count in sketches.most_common(3))
        seen = f"{name}, {'inbound only' if inbound_only else 'both ways'}"
        rows.append((seen, f"{len(mine):,}", missed, len(unconvicted) - missed, late, f"{median:.2f}", commonest))
    header = ("seen as", "tries", "unreported", "only an overload", f"reported after over {SECONDS} s")
    return table((*header, "median seconds to a verdict", "commonest with no verdict of attack"), rows)
