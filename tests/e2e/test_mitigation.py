"""From a real flood to a real router's table. benchmarks/mitigation.py times it, and kills everything at random."""

import json
import time

import pytest

from floodline_training.lab.namespaces import SERVER
from support.bgp import needs_bgp
from support.lab import needs_namespaces
from support.mitigation_site import MitigatingSite
from support.needs import needs_programs
from support.waiting import wait_for

pytestmark = [needs_namespaces, needs_bgp, needs_programs("nft")]


@pytest.mark.parametrize(
    ("speaker", "kind", "vector", "first", "second"),
    [("gobgp", "syn", "syn-flood", 4, 6), ("exabgp", "ntp", "ntp-amplification", 6, 4)],
)
def test_floods_are_filtered_or_else_blackholed_and_all_is_withdrawn_after_a_crash(
    tmp_path, speaker, kind, vector, first, second
):
    with MitigatingSite(tmp_path, speaker, 'duration = "5s"') as site:
        router, blackhole = site.router, f"{SERVER[second]}/{32 if second == 4 else 128}"
        with site.flood(kind, first):
            wait_for(lambda: site.flows(first), "the rule")
            assert site.share_dropped(first) >= 0.95
        assert all(route.startswith("flow") for route in router.routes())
        with site.flood("ordinary syn", second):
            wait_for(lambda: blackhole in router.routes(), "the blackhole")
        site.restart_collector()
        wait_for(lambda: not site.store.bans.live() and not router.routes(), "the withdrawals")
        listed = json.loads(site.collector.run("bans", "list", "--json"))["bans"]
        assert all(ban.until <= ban.ended <= time.time() for ban in site.store.bans.since(0) if not ban.withheld)
    placed = {(ban["address"], ban["rule"] and ban["rule"]["vector"]) for ban in listed if ban["state"] == "ended"}
    assert placed == {(SERVER[first], vector), (SERVER[second], None)}
    assert "Traceback" not in site.collector.log.read_text()
