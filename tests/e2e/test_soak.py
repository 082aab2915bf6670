"""A short run of `python -m benchmarks.faults`: each kind of fault once, on SQLite. And its checks can fail."""

from dataclasses import replace

import pytest

from support.needs import needs_root
from support.soak.checks import Outcome, breaches_of
from support.soak.run import Soak
from support.soak.site import Site


@needs_root
def test_overlapping_faults_lose_no_report_alert_or_unban(tmp_path):
    with Site(tmp_path) as site:
        outcome = (soak := Soak(site.open(), seed=1, scale=0.1)).run()
        figures = soak.figures(outcome)
    print(figures)
    assert breaches_of(outcome) == []
    assert (figures["crashes"], figures["tracebacks"]) == (0, 0)


PAGE = {"kind": "attack", "event": "open", "target": "198.18.0.1"}
SOUND = Outcome(
    spooled={"web1": [1, 2]},
    stored={"web1": [1, 2]},
    floods={"198.18.0.1": 0},
    alerts={"steady": [PAGE], "flaky": [PAGE]},
    refused=set(),
    awaited=[("a full disk", True)],
    still_blind=False,
    hook_calls=["198.18.0.1 incoming 9 ban", "198.18.0.1 incoming 9 unban"],
    live_bans=[],
)


@pytest.mark.parametrize(
    ("change", "breach"),
    [
        ({"stored": {"web1": [1]}}, "report 2 of web1 is stored 0 times"),
        ({"stored": {"web1": [1, 2, 2]}}, "report 2 of web1 is stored 2 times"),
        ({"alerts": {"flaky": [PAGE | {"event": "close"}]}}, "flaky never heard of the flood on 198.18.0.1"),
        ({"alerts": {"steady": []}, "refused": {"198.18.0.1"}}, "steady never heard of the flood on 198.18.0.1"),
        ({"awaited": [("a full disk", False)]}, "no alert told of a full disk"),
        ({"still_blind": True}, "the blind alert was never closed"),
        ({"hook_calls": SOUND.hook_calls[::-1]}, "the hook's last word on 198.18.0.1 is a ban"),
        ({"live_bans": ["198.18.0.1"]}, "the store holds the ban on 198.18.0.1 as live"),
        ({"hook_calls": []}, "nothing was banned"),
    ],
)
def test_each_check_can_fail(change, breach):
    assert breaches_of(replace(SOUND, **change)) == [breach]
