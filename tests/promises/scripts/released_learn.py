"""Leaves what an agent has learnt in its state folder: `released_learn.py STATE_DIR LOG_FILE USUAL_LINE`.

It runs on the first release, so it imports that release's modules and test support, under the names that they had.
"""

import sys
import time
from pathlib import Path

from floodline_agent.flows import FlowDecoder, FlowSettings
from floodline_agent.flows.listener import STATE_FILE
from floodline_agent.logs import LogWatcher
from floodline_agent.logs.settings import LogSettings
from floodline_agent.packets.witness import PacketWitness
from floodline_agent.packets.witness.settings import PacketSettings
from floodline_common.times import format_time
from floodline_training.lab.simulated import honest_udp
from floodline_training.lab.simulated.stage import Stage
from support import flows
from support.witness import hear


def learn_traffic(state_dir):
    """200 packets a second are usual for 203.0.113.10."""
    stage, witness = Stage(1, 600), PacketWitness(PacketSettings())
    stage.play(honest_udp.calls, rate=200)
    hear(stage.traffic().packets, witness)
    for name in ("usual-packets", "usual-flows"):
        (state_dir / name).write_bytes(witness.dump_state())


def learn_exporter(state_dir):
    """127.0.0.1 has sent its template, and said that it samples 1 in 100."""
    decoder, fields = FlowDecoder(FlowSettings()), ((149, 4), (34, 4))
    sets = flows.template(), flows.options_template(fields), flows.data([(0, 100)], fields, 300)
    flows.decode(flows.ipfix(*sets), decoder=decoder, sender="127.0.0.1")
    (state_dir / STATE_FILE).write_bytes(decoder.memory.dump())


def learn_log(state_dir, log, line):
    """The line has come each hour for 30 hours, and the file is read to its end."""
    log.touch()
    now, settings = time.time(), LogSettings(files=[str(log)], journal=False, kernel_counters=False, cpu_budget=1)
    watcher = LogWatcher(settings, state_dir, list)
    watcher.poll(now)
    log.write_text("".join(f"{format_time(now - hours * 3600)} {line}\n" for hours in range(30, 0, -1)))
    assert sum(evidence.lines for second in range(1, 9) for evidence in watcher.poll(now + second)) == 30
    watcher.commit()
    watcher.close()


learn_traffic(Path(sys.argv[1]))
learn_exporter(Path(sys.argv[1]))
learn_log(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
