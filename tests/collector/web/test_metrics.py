import json
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from floodline_collector.settings import CollectorSettings
from floodline_collector.store.agents import Contact
from floodline_collector.web.monitoring import MOST_SUBJECTS
from floodline_collector.web.server import application
from floodline_collector.web.site import Site
from support.needs import needs_programs
from support.traffic import HOST, NETWORK, OUTSIDE, counts, deliver, stream
from support.waiting import free_port, wait_for
from support.web import hostile_incident

DASHBOARD = json.loads((Path(__file__).parents[3] / "packaging/grafana/floodline.json").read_text())


@pytest.fixture
def token(store):
    return store.access.grant("read-only token", "grafana", time.time(), 3600)


@pytest.fixture
def scraper(url, token):
    with httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60
    ) as client:
        yield client


def last_minute():
    return time.time() // 60 * 60 - 60


def test_a_read_only_token_reads_and_does_nothing_else(store, scraper, token):
    incident = hostile_incident(store)
    assert scraper.get(f"/api/v1/incidents/{incident.id}").status_code == 200
    routes = application(Site(store, CollectorSettings())).routes
    acts = [route.path for route in routes if "POST" in getattr(route, "methods", ()) and route.path != "/login"]
    assert len(acts) > 5
    for path in acts:
        refused = scraper.post(re.sub(r"{.*?}", "1", path), json={})
        assert (refused.status_code, refused.json()) == (403, {"error": "This token is read-only."})
    scraper.headers.clear()
    assert scraper.post("/login", data={"token": token}).status_code == 401


def test_only_the_busiest_prefixes_have_metrics_and_no_address_does(store, scraper):
    prefixes = [f"10.{number // 256}.{number % 256}.0/24" for number in range(MOST_SUBJECTS + 10)]
    streams = [
        stream(target=prefix.replace(".0/24", ".1"), rate=0.1, weight=number + 1, start=last_minute())
        for number, prefix in enumerate(prefixes)
    ]
    deliver(store, "edge", counts(*streams, protect=prefixes))
    text = scraper.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert {sample.labels["prefix"] for sample in samples if "prefix" in sample.labels} == set(prefixes[10:])
    assert 'floodline_traffic_left_out{kind="prefix"} 10.0' in text and "10.0.20.1" not in text


@needs_programs("prometheus")
def test_a_real_prometheus_answers_every_query_of_the_dashboard(store, url, token, tmp_path):
    hostile_incident(store)
    store.agents.enrol("edge", "1", time.time() + 3600, time.time())
    store.agents.record_contacts([Contact("edge", "e", "192.0.2.1", "c", time.time(), True)])
    start = last_minute()
    deliver(store, "edge", counts(stream(start=start), stream(HOST, OUTSIDE, start=start, rate=5), link=1e6))
    job = {"job_name": "floodline", "scrape_interval": "1s", "authorization": {"credentials": token}}
    job["static_configs"] = [{"targets": [url.removeprefix("http://")]}]
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"

    def ask(path, **parameters):
        answer = httpx.get(f"http://{address}/api/v1/{path}", params=parameters, trust_env=False, timeout=60)
        return answer.raise_for_status().json()["data"]

    def has_scraped():
        with suppress(httpx.HTTPError):
            return ask("query", query="floodline_bans")["result"]

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *options], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(has_scraped, "a scrape")
            answers = {
                panel["title"]: ask("query", query=re.sub(r"\$\w+", ".*", target["expr"]))["result"]
                for panel in DASHBOARD["panels"]
                for target in panel["targets"]
            }
            variables = (re.findall(r"\w+", one["query"])[1:] for one in DASHBOARD["templating"]["list"][1:])
            choices = [ask(f"label/{label}/values", **{"match[]": metric}) for metric, label in variables]
        finally:
            process.kill()
    assert choices == [["edge"], [NETWORK]]
    assert [title for title, found in answers.items() if not found] == []
    by_direction = {one["metric"]["direction"]: float(one["value"][1]) for one in answers["Bits by prefix"]}
    assert by_direction == {"in": 80_000, "out": 40_000}
