"""False attacks in simulated honest traffic: in scenarios one by one, and over a network's week."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path

import numpy as np

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, concatenate
from floodline_common.inputs import Progress
from floodline_training.lab.simulated.scenarios import HONEST, ON_A_PREFIX, Scenario, simulate
from floodline_training.lab.simulated.stage import EPOCH, PREFIXES, Stage, Traffic
from floodline_training.packets.evaluation.trials import Trial, simulated_trial
from floodline_training.tables import table

# Longer than weak evidence takes to convict.
SECONDS = 6
_PAST, _WITH_A_PAST = 12, 4

HOSTS, HOURS = 200, 7 * 24
_LINK = 1e9
_ROLES = (
    *["browsing"] * 6,
    *["website"] * 3,
    *("quic-download", "download", "upload", "file-server", "other-service", "messaging", "tunnel", "calls", "video"),
    *("dns-server", "dns-resolver", "time-server", "stun-server", "game-server", "syslog", "health-checks"),
    "fleet-poller",
)
_EVENTS = tuple(name for name in HONEST if name not in ON_A_PREFIX)


def honest_scenarios(first_seed: int, count: int) -> Iterator[Scenario]:
    """The scenes take turns, each in a view drawn from its seed. One round in four has a past."""
    names = list(HONEST)
    for number in range(count):
        turn, place = divmod(number, len(names))
        yield simulate(names[place], first_seed + turn, None, SECONDS, _PAST * (turn % _WITH_A_PAST == 1))


def scenarios_table(first_seed: int, count: int, models: Path | None, progress: Progress) -> str:
    by_view: dict[str, list[Trial]] = {}
    for done, scenario in enumerate(honest_scenarios(first_seed, count), 1):
        view = scenario.view
        seen = "flows" if view.flows else "packets" if view.sampling == 1 else "samples"
        title = f"{seen}, {'inbound only' if view.inbound_only else 'both ways'}"
        by_view.setdefault(title, []).append(simulated_trial(scenario, models))
        progress(done / count)
    rows = [_row(title, trials) for title, trials in sorted(by_view.items())]
    every = [trial for trials in by_view.values() for trial in trials]
    header = ("seen as", "scenarios", "scored by a forest", "with a surge", "with a false attack", "which")
    return table(header, [*rows, (*_row("all", every)[:-1], "")])


def _row(title: str, trials: Sequence[Trial]) -> tuple[object, ...]:
    wrong = Counter(trial.name for trial in trials if trial.accused)
    scored, surged = sum(trial.was_scored for trial in trials), sum(trial.surged for trial in trials)
    return title, f"{len(trials):,}", f"{scored:,}", surged, wrong.total(), _listed(wrong)


def _listed(counts: Counter[str]) -> str:
    return "; ".join(name + f" ({count})" * (count > 1) for name, count in counts.most_common())


def _host_traffic(name: str, host: int, seed: Sequence[int], seconds: float, rate: float | None) -> Traffic:
    stage = Stage(seed, seconds, epoch=0)
    stage.play(HONEST[name], rate=rate)
    traffic = stage.traffic()
    for column, is_mine in ((traffic.packets.dst_lo, traffic.inbound), (traffic.packets.src_lo, ~traffic.inbound)):
        column[is_mine] = column[is_mine] >> np.uint64(8) << np.uint64(8) | np.uint64(host + 1)
    return traffic


def week(seed: int, seconds: float) -> Iterator[tuple[Packets, dict[str, str]]]:
    """The first `seconds` of each hour, and what each address is doing then.

    Each host keeps a role and a busiest rate, and has new peers each day. Fewer of those are active at night. In each
    hour one host also plays some honest scene, such as a crowd, a deploy or a speed test, at that scene's own rate.
    """
    rng, network = np.random.default_rng(seed), ip_network(PREFIXES[4])
    roles, rates = rng.choice(_ROLES, HOSTS).tolist(), np.minimum(rng.lognormal(3, 1.5, HOSTS), 1000)
    doing = {str(network[host + 1]): role for host, role in enumerate(roles)}
    for day in range(HOURS // 24):
        hosts = [_host_traffic(roles[host], host, (seed, day, host), seconds, rates[host]) for host in range(HOSTS)]
        busiest = concatenate([traffic.packets for traffic in hosts])
        peer = busiest.src_lo ^ busiest.dst_lo
        for hour in range(24):
            awake = 0.6 - 0.4 * np.cos(2 * np.pi * (hour - 3) / 24)
            usual = busiest.take((peer + np.uint64(7 * hour)) % np.uint64(101) < 101 * awake)
            host, event = int(rng.integers(HOSTS)), str(rng.choice(_EVENTS))
            both = concatenate([usual, _host_traffic(event, host, (seed, day, hour, 0), seconds, None).packets])
            both = both.take(np.argsort(both.time, kind="stable"))
            start = EPOCH // 86400 * 86400 + 3600 * (24 * day + hour)
            yield replace(both, time=both.time + start), doing | {str(network[host + 1]): f"{roles[host]} with {event}"}


def week_table(seed: int, seconds: float, models: Path | None, progress: Progress) -> str:
    """One witness hears it all, and so learns what is usual as it goes."""
    witness = PacketWitness(PacketSettings(protect=(ip_network(PREFIXES[4]),)), models=models)
    witness.link_bits_per_second = _LINK
    wrong: Counter[str] = Counter()
    packets_seen = 0
    for hour, (packets, doing) in enumerate(week(seed, seconds), 1):
        heard = [*witness.feed(packets), *witness.advance(packets.time[-1] + 10)]
        accused = {(w.target, w.outbound) for evidence in heard for w in evidence.targets if w.forest_a.attack}
        wrong.update(doing.get(target, target) + ", outbound" * outbound for target, outbound in accused)
        packets_seen += len(packets)
        progress(hour / HOURS)
    header = ("hosts", "hours", "seconds played of each", "packets", "false attacks", "which")
    return table(header, [(HOSTS, HOURS, f"{seconds:g}", f"{packets_seen:,}", wrong.total(), _listed(wrong))])
