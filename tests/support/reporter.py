"""An agent's uplink as a process of its own, sending reports that can be told apart.

    python reporter.py STATE_DIR FIRST_NUMBER CLOCK_ERROR

It prints each report's number and true time once `send` has returned. It stops making reports when its standard
input closes, and exits when all are acknowledged.
"""

import logging
import select
import sys
import time
from itertools import count
from pathlib import Path

from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_proto.v1.report_pb2 import Report


def main(state_dir, first_number, clock_error):
    logging.basicConfig(level=logging.INFO)
    true_time = time.time
    time.time = lambda: true_time() + float(clock_error)
    uplink = Uplink(UplinkSettings(timeout=2), Path(state_dir))
    uplink.start()
    for number in count(int(first_number)):
        now, report = time.time(), Report()
        logs = report.conditions.add(start=now - 0.01, end=now, lines=number)
        if number % 3 == 0:
            logs.symptoms.add(program="kernel", template="a symptom", count=1)
        uplink.send(report)
        sys.stdout.write(f"{number} {now - float(clock_error)}\n")
        sys.stdout.flush()
        if select.select([sys.stdin], [], [], 0.025)[0]:
            break
    sys.exit(0 if uplink.flush(120) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
