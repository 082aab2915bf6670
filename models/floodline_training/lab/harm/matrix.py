"""Records each cell of the matrix twice: as an agent on the host would see it, and as one on the router would."""

import json
import random
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from floodline_common.errors import FloodlineError
from floodline_training.lab.harm import services
from floodline_training.lab.harm.clients import asking, load_page, look_up
from floodline_training.lab.harm.floods import FLOODS
from floodline_training.lab.harm.services import (
    ACCEPT_QUEUE,
    CHOKED,
    DEAD_BACK_END,
    NO_BOTTLENECK,
    RATE_LIMIT,
    RESTART,
    STOPPED,
    WORKERS,
)
from floodline_training.lab.namespaces import PROBER, ProvidedNetwork, provided_network
from floodline_training.lab.recorded.recorder import capture_while_playing, side_by_side
from floodline_training.lab.recorded.recordings import ACCESS_LOG, COUNTERS, ERROR_LOG, LABEL, Label, Recording
from floodline_training.lab.recorded.servers import NAMES, recording_counters
from floodline_training.lab.recorded.stage import Stage
from floodline_training.lab.recorded.visitors import visitors
from floodline_training.lab.sources import EVENT, USUAL, crowd_addresses

RESULTS, PROBER_STATE = "client.json", "prober"
CALM_SECONDS, EVENT_SECONDS = 20, 25
VANTAGES = ("host", "router")
NO_FLOOD, CROWD = "none", "crowd"

_CLIENT_RATE = 2
_BOTTLENECKS = {
    ("web", NO_FLOOD): (NO_BOTTLENECK, RESTART, DEAD_BACK_END, STOPPED),
    ("web", CROWD): (NO_BOTTLENECK, WORKERS),
    ("web", "syn"): (NO_BOTTLENECK, CHOKED, ACCEPT_QUEUE, DEAD_BACK_END),
    ("web", "udp"): (NO_BOTTLENECK, CHOKED, DEAD_BACK_END),
    ("web", "http"): (NO_BOTTLENECK, RATE_LIMIT, CHOKED, ACCEPT_QUEUE, WORKERS, DEAD_BACK_END),
    ("web", "slow"): (NO_BOTTLENECK, WORKERS),
    ("dns", NO_FLOOD): (NO_BOTTLENECK, DEAD_BACK_END, STOPPED),
    ("dns", "syn"): (NO_BOTTLENECK, CHOKED),
    ("dns", "udp"): (NO_BOTTLENECK, CHOKED, DEAD_BACK_END),
    ("dns", "queries"): (NO_BOTTLENECK, CHOKED),
}


@dataclass(frozen=True)
class Cell:
    service: str
    flood: str
    bottleneck: str
    vantage: str

    @property
    def name(self) -> str:
        bottleneck = self.bottleneck.removeprefix("a ").removeprefix("the ").replace(" ", "-")
        return f"{self.service}-{self.flood}-{bottleneck}-{self.vantage}"


CELLS = [
    Cell(service, flood, bottleneck, vantage)
    for vantage in VANTAGES
    for (service, flood), bottlenecks in _BOTTLENECKS.items()
    for bottleneck in bottlenecks
]


def _start_prober(stack: ExitStack, stage: Stage, network: ProvidedNetwork, url: str) -> None:
    """A real agent that only probes. With no collector, its reports stay in its spool."""
    config = f"state_dir = {json.dumps(str(stage.folder / PROBER_STATE))}\n"
    config += f'[capture]\nenabled = false\n[logs]\nenabled = false\n[[probe]]\nurl = "{url}"\n'
    agent = Path(sys.executable).with_name("floodline-agent")
    stack.enter_context(stage.running(network.prober, "env", agent, "run", "--config", stage.write("a.toml", config)))


def _play(cell: Cell, network: ProvidedNetwork, stage: Stage) -> None:
    client, rng, is_web = network.client, stage.rng, cell.service == "web"
    seconds = stage.seconds(EVENT_SECONDS, EVENT_SECONDS)
    flood = FLOODS.get(cell.flood)
    command, bits = flood(stage, seconds, 80 if is_web else 53, cell.bottleneck) if flood else ([], 0.0)
    if cell.bottleneck == CHOKED:
        # Of the rate asked for. The tools reach about half of it on a busy machine, and the link then loses little.
        link = round(bits / stage.draw("percent_of_link", 200, 1500) * 100)
        network.provider.run(*f"tc qdisc add dev site root handle 1: tbf rate {link} burst 4k latency 1s".split())
        # A queue that counts bytes would always have room for a client's small packets.
        network.provider.run(
            *f"tc qdisc add dev site parent 1:1 pfifo limit {stage.draw('link_queue', 10, 100)}".split()
        )
    with ExitStack() as stack:
        fail = stack.enter_context((services.web if is_web else services.dns)(stage, cell.bottleneck, cell.flood))
        if cell.vantage == "host":
            stack.enter_context(recording_counters(network.server, stage.folder / COUNTERS))
        _start_prober(stack, stage, network, stage.url(80) if is_web else f"dns://{stage.target}/{NAMES[0]}")
        rate, seed = stage.draw("usual_visitors", 2, 6), rng.getrandbits(32)
        if is_web:
            stack.enter_context(visitors(client, 4, 80, part=USUAL, rate=rate, ramp=0.1, seed=seed))
        else:
            stack.enter_context(asking(client, look_up, crowd_addresses(4, USUAL, 8 * rate, rng), 3 * rate, seed))
        # The client that judges comes from the visitors' range: from one address, or each time from another.
        own = crowd_addresses(4, USUAL, stage.choose("client_addresses", 1, 1000), rng)
        results = stack.enter_context(asking(client, load_page if is_web else look_up, own, _CLIENT_RATE, seed + 1))
        stage.calm(CALM_SECONDS)
        with stage.event(), ExitStack() as event:
            if command:
                event.enter_context(stage.running(client, *command, seconds=seconds + 30))
            elif cell.flood == CROWD:
                rate = stage.draw("visitors", 40, 70)
                event.enter_context(visitors(client, 4, 80, part=EVENT, rate=rate, ramp=2, seed=seed))
            fail()
            stage.wait(seconds)
        stage.end = min(stage.end, stage.start + seconds)
    (stage.folder / RESULTS).write_text(json.dumps(sorted(results)))


def _record_one(cell: Cell, folder: Path, seed: int, length: float, cancelled: threading.Event) -> Recording:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        with tempfile.TemporaryDirectory() as scratch, provided_network() as network:
            stage = Stage(network, 4, random.Random(f"{seed} {cell.name}"), folder, Path(scratch), length, cancelled)
            watched = (network.server, "eth0") if cell.vantage == "host" else (network.router, "wan")
            # Without the prober's packets, the same recording serves for a fleet with no probe.
            dropped = capture_while_playing(partial(_play, cell, network), stage, *watched, f"not host {PROBER[4]}")
    except FloodlineError as error:
        raise FloodlineError(f"{cell.name}: {error}") from None
    if cell.vantage == "router":
        for name in (ACCESS_LOG, ERROR_LOG):
            (folder / name).unlink(missing_ok=True)
    label = Label(
        scenario=cell.name,
        kind="attack" if cell.flood in FLOODS else "honest",
        vector=None,
        target=stage.target,
        start=stage.start,
        end=stage.end,
        ip_version=4,
        seed=seed,
        parameters=stage.parameters,
        dropped=dropped,
    )
    (folder / LABEL).write_text(label.model_dump_json(indent=2) + "\n")
    return Recording(folder, label)


def record(cells: Sequence[Cell], folder: Path, seed: int, at_once: int, length: float = 1) -> Iterator[Recording]:
    runs = [partial(_record_one, cell, folder.resolve() / cell.name, seed, length) for cell in cells]
    return side_by_side(runs, at_once)
