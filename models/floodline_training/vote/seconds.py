"""Replays a recorded run through both witnesses, and notes what each said in each second."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path

import numpy as np

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.offline import read_records
from floodline_agent.logs.symptoms.classifier import LogClassifier
from floodline_agent.logs.symptoms.counters import CounterSignals, parse_netstat
from floodline_agent.logs.witness import LogWitness
from floodline_agent.packets.columns import NetworkSet
from floodline_agent.packets.files.reader import read_capture
from floodline_agent.vote import Logs, logs_heard
from floodline_common.inputs import InputTally
from floodline_common.settings import checked
from floodline_proto.v1.conditions_pb2 import Condition, Symptom
from floodline_training.lab.recorded.recordings import Recording


@dataclass
class Second:
    """The truth and a verdict alike hold for each second that they touch."""

    attack: bool
    forest_a: bool = False
    forest_b: bool = False
    logs: Logs = Logs.NOTHING
    # DistilBERT called a line a symptom. `logs` also hears the kernel counters.
    symptom_line: bool = False
    # What came to the target in this second.
    packets: float = 0
    megabits: float = 0


def replay(recording: Recording, classifier: LogClassifier, models: Path | None) -> list[Second]:
    label, tally = recording.label, InputTally(recording.capture, "packets")
    witness = PacketWitness(checked(PacketSettings, {"protect": [label.target]}, "the label"), models=models)
    target, verdicts, arrivals = NetworkSet([ip_network(label.target)]), [], []
    for packets in read_capture(tally):
        inbound = packets.take(target.contains(packets.dst_hi, packets.dst_lo))
        arrivals.append((inbound.time.astype(int), inbound.weight, inbound.weight * inbound.length * 8e-6))
        verdicts += witness.feed(packets)
    verdicts += witness.finish()
    seconds = {
        second: Second(attack=label.kind == "attack" and label.start < second + 1 and second < label.end)
        for second in range(int(tally.first or 0), math.ceil(tally.last or 0))
    }
    for times, weights, megabits in arrivals:
        for second in seconds.keys() & np.unique(times).tolist():
            seconds[second].packets += float(weights[times == second].sum())
            seconds[second].megabits += float(megabits[times == second].sum())
    for verdict in verdicts:
        for window in verdict.targets:
            if window.target == label.target and not window.outbound:
                # A verdict is on the packets that it accuses, and not on the rest of its step.
                first = max(verdict.start, window.first_packet)
                for second in seconds.keys() & range(int(first), math.ceil(window.last_packet)):
                    seconds[second].forest_a |= window.forest_a.attack
                    seconds[second].forest_b |= window.forest_b.attack
    for evidence in _log_evidence(recording, classifier):
        if heard := seconds.get(int(evidence.start)):
            heard.logs = logs_heard(evidence)
            heard.symptom_line = any(symptom.origin == Symptom.ORIGIN_LINE for symptom in evidence.symptoms)
    return list(seconds.values())


def _log_evidence(recording: Recording, classifier: LogClassifier) -> Iterator[Condition]:
    settings = LogSettings(timezone="UTC")
    witness = LogWitness(settings, classifier, lambda host: [recording.label.target])
    for path in recording.logs:
        if path.stat().st_size:
            for _, record, moment in read_records(InputTally(path, "logs"), settings, near=None):
                if moment is not None:
                    witness.add(record, moment)
    add_counters(witness, recording)
    return witness.drain()


def add_counters(witness: LogWitness, recording: Recording) -> None:
    if recording.counters:
        signals = CounterSignals()
        for reading in map(json.loads, recording.counters.read_text().splitlines()):
            conntrack = reading["conntrack_count"], reading["conntrack_max"]
            symptoms = signals.judge(reading["time"], parse_netstat(reading["netstat"]), conntrack)
            witness.add_readings(symptoms, reading["time"] - 1)
