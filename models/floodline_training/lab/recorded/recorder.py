"""Plays scenarios side by side, each on test hosts of its own, and keeps their headers and labels."""

import random
import re
import resource
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path

from floodline_common.errors import FloodlineError
from floodline_training.lab.namespaces import Host, direct_network, require_programs
from floodline_training.lab.recorded.recordings import CAPTURE, LABEL, Label, Recording
from floodline_training.lab.recorded.scenarios import TOOLS, Scenario
from floodline_training.lab.recorded.stage import LONGEST_RUN, Script, Stage
from floodline_training.lab.sources import USUAL, crowd_range

SNAP_LENGTH = 128


def capture_while_playing(script: Script, stage: Stage, host: Host, interface: str, wanted: str = "") -> int:
    """Gives the number of packets that tcpdump dropped. `wanted` is a filter for it."""
    command = ("tcpdump", "-i", interface, "-s", SNAP_LENGTH, "-B", 32768, "-Z", "root", "-w", stage.folder / CAPTURE)
    tcpdump = host.start(*command, wanted, seconds=LONGEST_RUN, stderr=subprocess.PIPE, text=True)
    assert tcpdump.stderr is not None
    with tcpdump.stderr as messages:
        if "listening" not in (greeting := messages.readline()):
            raise FloodlineError(greeting.strip())
        script(stage)
        # The kernel hands packets to tcpdump once a second.
        time.sleep(1.2)
        host.stop(tcpdump)
        return sum(map(int, re.findall(r"(\d+) packets? dropped by kernel", messages.read())))


def _attack_span(stage: Stage) -> tuple[float, float]:
    """A program takes a while to start and to stop, and that must not count as time to detect."""
    usual = crowd_range(stage.version, USUAL)
    attack = f"dst host {stage.target} and not arp and not icmp6 and not src net {usual}"
    lines = stage.network.server.run(
        "tcpdump", "-ttnq", "-Z", "root", "-r", stage.folder / CAPTURE, attack, seconds=300
    )
    times = re.findall(r"^\d+\.\d+", lines, re.MULTILINE)
    if not times:
        raise FloodlineError("the attack sent nothing")
    return float(times[0]), min(float(times[-1]), stage.end)


def _record_one(
    scenario: Scenario, version: int, folder: Path, seed: int, length: float, cancelled: threading.Event
) -> Recording:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rng = random.Random(f"{seed} {folder.name}")
    try:
        with tempfile.TemporaryDirectory() as scratch, direct_network() as network:
            stage = Stage(network, version, rng, folder, Path(scratch), length, cancelled)
            dropped = capture_while_playing(scenario.script, stage, network.server, "eth0")
            start, end = _attack_span(stage) if scenario.kind == "attack" else (stage.start, stage.end)
    except FloodlineError as error:
        raise FloodlineError(f"{folder.name}: {error}") from None
    label = Label(
        scenario=scenario.name,
        kind=scenario.kind,
        vector=scenario.vector,
        target=stage.target,
        start=start,
        end=end,
        ip_version=4 if version == 4 else 6,
        seed=seed,
        parameters=stage.parameters,
        dropped=dropped,
    )
    (folder / LABEL).write_text(label.model_dump_json(indent=2) + "\n")
    return Recording(folder, label)


def record(
    scenarios: Sequence[Scenario], folder: Path, seed: int, *, at_once: int = 12, length: float = 1.0
) -> Iterator[Recording]:
    """Records each scenario in each of its IP versions, and yields the runs as they end."""
    yield from side_by_side(
        [
            partial(_record_one, each, version, folder.resolve() / f"{each.name}-v{version}", seed, length)
            for each in scenarios
            for version in each.ip_versions
        ],
        at_once,
    )


def side_by_side(runs: Sequence[Callable[[threading.Event], Recording]], at_once: int) -> Iterator[Recording]:
    """Each run is given an event, which is set when another has failed."""
    require_programs("ip", "ethtool", "tc", "nft", "tcpdump", *TOOLS)
    # A crowd holds thousands of sockets open.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(at_once)
    try:
        for run in as_completed([pool.submit(run, cancelled) for run in runs]):
            yield run.result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
