"""What a day of quiet agents adds to a SQLite store: reports, indexes and timeline."""

import time
from contextlib import closing
from pathlib import Path

from benchmarks.fleet.reports import name_of, quiet_report
from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_collector.incidents.engine import Engine
from floodline_collector.model.service import Service
from floodline_collector.store import open_store
from floodline_collector.store.reports import Delivery
from floodline_common.times import DAY
from floodline_proto.reports import QUIET_PERIOD


def bytes_per_agent_day(folder: Path, agents: int) -> float:
    path, start = folder / f"quiet-{agents}.db", time.time() - DAY - QUIET_PERIOD
    open_store(str(path)).close()
    empty = path.stat().st_size
    with closing(open_store(str(path))) as store:
        engine = Engine(store, [Service()], VoteSettings())
        for sequence in range(1, DAY // QUIET_PERIOD + 1):
            deliveries = []
            for agent in range(agents):
                evidence = quiet_report(agent, start + QUIET_PERIOD * (sequence + agent / agents))
                pacer = Pacer(VoteSettings())
                (report,) = pacer.add(evidence.packets, evidence.conditions) + pacer.flush()
                report.sequence = sequence
                deliveries.append(Delivery(name_of(agent), f"{agent:010x}", 0.0, report))
            store.reports.add(deliveries)
            if sequence % 120 == 0:
                engine.catch_up(start + QUIET_PERIOD * (sequence + 1))
    return (path.stat().st_size - empty) / agents
