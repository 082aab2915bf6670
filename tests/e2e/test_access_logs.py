"""`floodline analyze` on access logs, as a user runs it."""

from contextlib import closing

from floodline_collector.store import open_store
from floodline_common.times import format_time
from support.access_logs import FLOOD_START, PROXY, flood, through_proxy, visits, write_log
from support.commands import assert_refused, floodline, floodline_json

FORMAT = "$status|$time_iso8601|$remote_addr|$http_x_forwarded_for|$request|$http_referer|$http_user_agent"


def own_line(hit):
    fields = hit.status, hit.moment.isoformat(), hit.client, hit.forwarded, f"GET {hit.target} HTTP/1.1"
    return "|".join(map(str, (*fields, hit.referrer, hit.agent))) + "\n"


def test_a_flood_through_a_proxy_in_a_format_of_the_server_s_own(tmp_path):
    log = write_log(tmp_path / "access.log", hits := through_proxy(visits() + flood()), own_line)
    options = ["--log-format", FORMAT, "--trusted-proxy", PROXY, "--db", tmp_path / "kept.db"]
    result = floodline_json("analyze", log, *options)
    [attack] = result["incidents"]
    assert result["inputs"][0]["requests"] == len(hits)
    assert (attack["vectors"], attack["witnesses"], attack["harm"]) == (["http-flood"], ["requests"], "absorbed")
    assert (attack["start"], attack["targets"]) == (format_time(FLOOD_START), [])
    http = attack["http"]
    assert (http["requests_per_second"], http["paths"]) == (200, [{"name": "/search", "share": 1}])
    assert http["clients"][0]["name"].startswith("198.18.") and http["client_count"] == 60
    with closing(open_store(str(tmp_path / "kept.db"), create=False)) as store:
        points = store.timeline.read("default", FLOOD_START - 2, FLOOD_START + 2)
    assert [(point.requests_per_second or 0) >= 200 for point in points] == [False, False, True, True]
    shown = floodline("incidents", "show", attack["id"], "--db", tmp_path / "kept.db").stdout
    assert "matches 100.0% of the flood and 0.0% of earlier requests" in shown and r"^/search\?q=" in shown


def test_a_format_is_enough_for_a_file_that_looks_like_no_log(tmp_path):
    (log := tmp_path / "access.json").write_text('{"when": 1790000000.5, "what": "GET / HTTP/1.1", "how": 200}\n')
    result = floodline_json("analyze", log, "--log-format", '{"when": $msec, "what": "$request", "how": $status}')
    assert result["inputs"][0]["requests"] == 1


def test_a_format_that_lacks_the_time_is_refused(tmp_path):
    log = write_log(tmp_path / "access.log", visits(seconds=2))
    assert_refused(floodline("analyze", log, "--log-format", "$remote_addr $status"), "--log-format", "no time")
