"""The parts that benchmarks borrow from the tests, which have no types."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.agents import RunningAgent  # type: ignore[import-not-found]
from support.alerting import receiver  # type: ignore[import-not-found]
from support.bgp import ROUTER, SPEAKERS, Bird, Gobgpd  # type: ignore[import-not-found]
from support.counted_link import counted_link, transfer  # type: ignore[import-not-found]
from support.fleet import Collector  # type: ignore[import-not-found]
from support.mitigation_site import MitigatingSite  # type: ignore[import-not-found]
from support.postgres import PostgresServer  # type: ignore[import-not-found]
from support.released import check_out_release  # type: ignore[import-not-found]
from support.reporter import make_report  # type: ignore[import-not-found]
from support.soak.checks import alerted, breaches_of  # type: ignore[import-not-found]
from support.soak.run import Soak  # type: ignore[import-not-found]
from support.soak.site import Site, Timed  # type: ignore[import-not-found]

__all__ = [
    "ROUTER",
    "SPEAKERS",
    "Bird",
    "Collector",
    "Gobgpd",
    "MitigatingSite",
    "PostgresServer",
    "RunningAgent",
    "Site",
    "Soak",
    "Timed",
    "alerted",
    "breaches_of",
    "check_out_release",
    "counted_link",
    "make_report",
    "receiver",
    "transfer",
]
