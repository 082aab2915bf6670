"""Finding incidents: the store, and the same filters in the API and on the command line."""

import json
import time

from click.testing import CliRunner

from floodline_collector.cli import main
from floodline_collector.model.search import Search, parse_target
from support.alerting import finding
from support.evidence import T0
from support.web import served, signed_in


def fill(store, now=T0):
    """Their ids are 1 to 6, the oldest first."""
    kinds = [
        {"target": "192.0.2.7", "severity": 24, "vectors": ("syn-ack-reflection",)},
        {"target": "192.0.2.0/24", "severity": 50, "vectors": ("ack-flood", "udp-flood")},
        {"target": "2001:db8::7", "severity": 80, "service": "shop"},
        {"target": "Web1", "kind": "overload"},
        {"target": "192.0.2.200", "kind": "overload"},
        {"target": "198.51.100.7", "severity": 75},
    ]
    for place, fields in enumerate(kinds):
        store.incidents.add(finding(now - 1000 * (6 - place), **fields), is_open=place == 1)


def test_each_filter_finds_what_it_should(store):
    fill(store)
    wanted = {
        Search(): [6, 5, 4, 3, 2, 1],
        Search(target="192.0.2.7"): [2, 1],
        Search(target="192.0.2.128/25"): [5, 2],
        Search(target="0.0.0.0/0"): [6, 5, 2, 1],
        Search(target=parse_target(" 2001:DB8:0::/32")): [3],
        Search(target=parse_target("web1")): [4],
        Search(vector="ack-flood"): [2],
        Search(vector="ack-reflection"): [],
        Search(vector="%"): [],
        Search(level="high"): [6, 3, 2],
        Search(kind="overload"): [5, 4],
        Search(kind="attack", level="critical", service="default"): [6],
        Search(only_open=True): [2],
        # One that is open lasts until now.
        Search(T0 - 4005, T0 - 3000): [4, 3, 2],
    }
    assert {search: [one.id for one in store.incidents.search(search)] for search in wanted} == wanted
    assert [store.incidents.count(search) for search in wanted] == list(map(len, wanted.values()))
    assert [one.id for one in store.incidents.search(Search(), 2, 1, severest_first=True)] == [6, 2]
    assert store.incidents.vectors() == ["ack-flood", "syn-ack-reflection", "syn-flood", "udp-flood"]


def test_the_api_and_the_command_line_take_the_same_filters(store, store_location):
    fill(store, time.time())
    asked = [
        ({"address": "192.0.2.9/24", "level": "High"}, [2]),
        ({"vector": "SYN flood", "kind": "attack"}, [3, 6]),
        ({"limit": "2", "skip": "1"}, [4, 5]),
    ]
    with served(store) as url, signed_in(store, url) as client:
        for filters, ids in asked:
            options = [f"--{name}={value}" for name, value in filters.items()]
            listed = CliRunner().invoke(main, ["incidents", "list", "--json", "--db", store_location, *options])
            answer = client.get("/api/v1/incidents", params=filters).json()
            assert [one["id"] for one in answer["incidents"]] == ids
            assert answer["incidents"] == json.loads(listed.stdout)["incidents"]
        assert (answer["total"], "2 of 6" in listed.stderr) == (6, True)
        assert client.get("/incidents.csv?kind=overload").text.count("\n") == 3
        for name, value in {"address": "192.0.2.300", "level": "severe", "kind": "flood"}.items():
            refused = CliRunner().invoke(main, ["incidents", "list", "--db", store_location, f"--{name}={value}"])
            cause = client.get("/api/v1/incidents", params={name: value}).json()["error"].removeprefix(f"{name}: ")
            assert (refused.exit_code, cause in refused.stderr) == (2, True)
