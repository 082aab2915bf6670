"""Evidence as agents and feeds give it, for tests of fusion and of what shows it."""

from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_collector.incidents.engine import Engine
from floodline_collector.model.evidence import Heard
from floodline_collector.model.service import Service
from floodline_collector.model.signal import PublicSignal
from floodline_collector.store.reports import TABLES, Delivery
from floodline_proto.service import measured
from floodline_proto.v1.conditions_pb2 import Condition, Symptom
from floodline_proto.v1.packets_pb2 import Fingerprint, Match, PacketEvidence, Share, TargetWindow, Verdict
from floodline_proto.v1.report_pb2 import Report

T0 = 1_800_000_000
VICTIM = "192.0.2.7"


def flood(at, target=VICTIM, *, agent="edge", rate=50_000, a=True, b=True, link=0, vector="syn-flood", **fields):
    """One second of suspect packets."""
    window = TargetWindow(
        target=target,
        packets_per_second=rate,
        bits_per_second=rate * 480,
        forest_a=Verdict(score=0.9 if a else 0.1, attack=a),
        forest_b=Verdict(score=0.9 if b else 0.1, attack=b),
        first_packet=at,
        last_packet=at + 0.9,
        features=[1, 2, 3],
        fingerprint=Fingerprint(
            vectors=[Share(name=vector, share=1)],
            matches=[Match(protocol=6, tcp_flags=2, tcp_flags_mask=18, max_length=40, attack_share=1)],
        ),
        **fields,
    )
    packets = PacketEvidence(
        start=at, end=at + 1, packets_per_second=rate, bits_per_second=rate * 480, link_bits_per_second=link
    )
    packets.targets.append(window)
    return Heard(agent, 0, Report(packets=[packets]))


def calm(at, *, agent="edge", rate=100):
    window = TargetWindow(target=VICTIM, packets_per_second=rate, forest_a=Verdict(score=0.2))
    packets = PacketEvidence(start=at, end=at + 30, packets_per_second=rate, targets=[window])
    return Heard(agent, 0, Report(packets=[packets]))


def symptoms(at, address=VICTIM, *, agent="web1", count=5, lasting=True, line="table full, dropping packet"):
    found = [Symptom(program="kernel", template=line, example=line, count=count)] if count else []
    logs = Condition(start=at, end=at + 1, speaks_for=[address], lines=count + 1, symptoms=found)
    logs.lasting, logs.lasting_since = lasting and bool(count), at
    return Heard(agent, 0, Report(conditions=[logs]))


def ordinary_lines(at, **options):
    return symptoms(at, count=0, **options)


def clients(at, failures, address=VICTIM, *, agent="web1", witness="packets", tried=10, step=1, port=443, **fields):
    """The reports of a live agent whose clients fail so many times in each step."""
    pacer, reports = Pacer(VoteSettings()), []
    blind, inside = fields.pop("blind", False), fields.pop("inside", False)
    for place, failed in enumerate(failures):
        start = at + place * step
        counts = measured(witness, [address], start, start + 1, tried=tried, failed=failed, port=port, **fields)
        counts.blind, counts.inside = blind, inside
        reports += pacer.add(conditions=[counts], now=start + 1)
    return [Heard(agent, 0, report) for report in reports + pacer.flush()]


def alarm(at, *, strength=0.6, reporters=34, **fields):
    return PublicSignal(
        time=at,
        until=at + 60,
        posts=50,
        reporters=reporters,
        usual_reporters=0.5,
        alarm=True,
        strength=strength,
        first_report=at - 120,
        **fields,
    )


def sequences(store, agent):
    """The numbers of an agent's stored reports."""
    sql = "SELECT sequence FROM {} WHERE agent = ?"
    return sorted(row[0] for table in TABLES for row in store.database.query(sql.format(table.name), (agent,)))


class Feeder:
    """Stores evidence and runs the engine on it, as a collector does."""

    def __init__(self, store, services=None, vote=None):
        self.store = store
        self.engine = Engine(store, services or [Service()], vote or VoteSettings())

    def add(self, *evidence):
        for item in evidence:
            if isinstance(item, PublicSignal):
                self.store.signals.add("default", [item])
            else:
                epoch = f"{hash(item.report.SerializeToString()):x}"
                self.store.reports.add([Delivery(item.agent, epoch, item.clock_offset, item.report)])

    def urgent_pass(self, now):
        changed = self.engine.fuse_urgent(now)
        self.engine.hand_over()
        return changed

    def feed(self, *evidence, now=T0 + 10**6):
        """The incidents that stand on their own, once everything has been fused."""
        self.add(*evidence)
        self.urgent_pass(now)
        self.engine.thorough_pass(now)
        return [incident for incident in self.store.incidents.between(0, 2 * T0) if incident.merged_into is None]
