"""An agent's uplink as a process of its own, sending reports that can be told apart.

    python reporter.py STATE_DIR FIRST_NUMBER CLOCK_ERROR PERIOD ORDERS

ORDERS is a JSON file that names the targets under attack and the exporters that are gone. It prints each report's
number, true time and targets once `send` has returned. It stops making reports when its standard input closes, and
exits when all are acknowledged.
"""

import json
import logging
import select
import sys
import time
from itertools import count
from pathlib import Path

from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_proto.v1.report_pb2 import Report


def make_report(number, now, floods, lost):
    report = Report()
    logs = report.conditions.add(start=now - 0.01, end=now, lines=number)
    if number % 3 == 0:
        logs.symptoms.add(program="kernel", template="a symptom", count=1)
    if floods:
        rates, verdict = {"packets_per_second": 50_000, "bits_per_second": 24e6}, {"score": 0.99, "attack": True}
        packets = report.packets.add(start=now - 1, end=now, **rates)
        for target in floods:
            window = packets.targets.add(target=target, forest_a=verdict, forest_b=verdict, attack=True, **rates)
            window.first_packet, window.last_packet = now - 1, now
            window.fingerprint.vectors.add(name="syn-flood", share=1)
    if lost is not None:
        report.health.SetInParent()
        for name in lost:
            report.health.sources.add(kind="exporter", name=name, last_record=now - 120, problem="no exports")
    return report


def main(state_dir, first_number, clock_error, period, orders):
    logging.basicConfig(level=logging.INFO)
    true_time = time.time
    time.time = lambda: true_time() + float(clock_error)
    uplink = Uplink(UplinkSettings(timeout=2), Path(state_dir))
    uplink.start()
    for number in count(int(first_number)):
        now, wanted = time.time(), json.loads(Path(orders).read_text())
        uplink.send(make_report(number, now, wanted["floods"], wanted["lost"]))
        sys.stdout.write(" ".join(map(str, [number, now - float(clock_error), *wanted["floods"]])) + "\n")
        sys.stdout.flush()
        if select.select([sys.stdin], [], [], float(period))[0]:
            break
    sys.exit(0 if uplink.flush(120) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
