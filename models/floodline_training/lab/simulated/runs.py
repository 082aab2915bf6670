"""Writes simulated scenarios as run folders, in the form of the lab's recordings."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from pathlib import Path

from floodline_training.lab.recorded.recordings import CAPTURE, LABEL, Label
from floodline_training.lab.simulated.pcap import write_pcap
from floodline_training.lab.simulated.scenarios import FLOODS, HONEST, View, simulate

_SECONDS = 12


def write_runs(out: Path, seed: int, names: Sequence[str] = ()) -> Iterator[Path]:
    """Two-way and unsampled, from which the other views can be made. Without names, every scenario."""
    for name in names or (*HONEST, *FLOODS):
        scenario = simulate(name, seed, View(), _SECONDS)
        packets, attack = scenario.traffic.packets, scenario.traffic.attack
        if not len(packets):
            continue
        times = packets.time[attack] if attack.any() else packets.time
        label = Label(
            scenario=name,
            kind="attack" if scenario.vectors else "honest",
            vector=scenario.vectors[0] if scenario.vectors else None,
            target=scenario.target,
            start=times[0],
            end=times[-1],
            ip_version=ip_network(scenario.target).version,
            seed=seed,
            parameters={"traffic": "simulated"},
            dropped=0,
        )
        folder = out / f"simulated-{name}"
        folder.mkdir(parents=True, exist_ok=True)
        write_pcap(folder / CAPTURE, packets)
        (folder / LABEL).write_text(label.model_dump_json(indent=2))
        yield folder
