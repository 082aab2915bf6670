"""The probes that the collector's own config names. Their reports are stored as an agent's are."""

import asyncio
import math
import secrets
import socket
import time
from collections.abc import Iterable, Sequence
from itertools import count

from floodline_agent.probes.prober import BLIND, PERIOD, Prober
from floodline_agent.probes.settings import ProbeSettings
from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_collector.jobs import Failures, Job, Wakeup
from floodline_collector.model.alert import some_of
from floodline_collector.store import Store
from floodline_collector.store.reports import Delivery
from floodline_proto.service import LASTS_AFTER
from floodline_proto.v1.report_pb2 import Report


def probe_jobs(store: Store, probes: Sequence[ProbeSettings], stored: Wakeup) -> list[Job]:
    if not probes:
        return []
    # No agent's name has a space.
    name, epoch, sequence = f"collector {socket.gethostname()}", secrets.token_hex(8), count(1)
    prober, pacer = Prober(probes), Pacer(VoteSettings())
    failures, blindness = Failures(), Failures()

    def add(reports: Iterable[Report]) -> None:
        deliveries = [Delivery(name, epoch, 0, report) for report in reports]
        for delivery in deliveries:
            delivery.report.sequence = next(sequence)
        store.reports.add(deliveries)

    async def run() -> None:
        try:
            while True:
                in_incident = bool(await asyncio.to_thread(store.incidents.open_and_quiet, math.inf))
                reports = pacer.add(conditions=await prober.advance(in_incident=in_incident), now=time.time())
                if reports := reports + pacer.flush() if in_incident else reports:
                    await asyncio.to_thread(add, reports)
                    stored.ring()
                for one in prober.health():
                    if one.problem and one.problem != BLIND:
                        failures.note(f"probe {one.name}: {one.problem}", time.monotonic())
        finally:
            await prober.stop()

    async def watch_sight() -> None:
        """Silence that outlasts a deploy is worth a page, whichever end is at fault."""
        last_saw = time.monotonic()
        while True:
            await asyncio.sleep(PERIOD)
            silent = [one.name for one in prober.health() if one.problem == BLIND]
            if not silent:
                last_saw = time.monotonic()
            elif time.monotonic() - last_saw >= LASTS_AFTER:
                blindness.note(f"{BLIND} ({some_of(silent)})", time.monotonic())

    # Each collector runs its own, so none shares the leases.
    return [
        Job("probing", run, failures=failures, lease=f"probing {epoch}"),
        Job("outside view", watch_sight, vital=True, failures=blindness, lease=f"outside view {epoch}"),
    ]
