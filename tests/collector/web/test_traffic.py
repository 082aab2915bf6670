import json
import re
import time
from datetime import UTC

import pytest
from playwright.sync_api import expect

from floodline_collector.incidents.detail import gather
from floodline_collector.settings import CollectorSettings
from floodline_collector.traffic.settings import TrafficSettings
from floodline_collector.web.exports.incident_page import detail_values
from floodline_common.times import HOUR, format_time
from support.browser import IN_BROWSER, at_both_widths, fits, sign_in
from support.evidence import Feeder, flood
from support.traffic import HOST, NETWORK, OUTSIDE, START, attack_in, counts, deliver, reflection, stream, witnessed
from support.web import HOSTILE, served, signed_in

OTHER = "203.0.113.200"


def in_browser(test):
    for mark in (*IN_BROWSER, at_both_widths):
        test = mark(test)
    return test


@in_browser
def test_from_the_top_talkers_to_an_address_its_incident_and_who_sent_it(page, store, url):
    sign_in(page, store, url, then="/traffic")
    expect(page.get_by_role("heading", name="No traffic has been counted yet")).to_be_visible()
    start = time.time() // 60 * 60 - 600
    upload = stream(OTHER, OUTSIDE, start=start, seconds=540, rate=1, weight=500)
    attack_in(
        store, witnessed(reflection(start=start + 120, seconds=3), stream(start=start, rate=1, seconds=540), upload)
    )
    page.reload()
    first = page.locator(".talkers tbody th").first
    expect(first).to_have_text(OTHER)
    page.get_by_role("link", name="Peak", exact=True).click()
    expect(first).to_have_text(HOST)
    assert fits(page)

    first.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Traffic of {HOST}")
    # The heading is there before the script that hears keys.
    page.wait_for_load_state()
    page.keyboard.press("Shift+ArrowRight")
    expect(page.locator(".peak output").first).to_have_text(re.compile(r"11\.2 Mbit/s|11,200 kbit/s"))
    assert fits(page)
    page.keyboard.press("+")
    page.wait_for_url(re.compile(f"address={HOST}.*last=900s"))

    page.get_by_role("link", name=re.compile("NTP amplification")).click()
    expect(page.get_by_text(f"to {HOST}, peak").first).to_be_visible()
    expect(page.locator("#sources")).to_contain_text("The list has 300 sources")
    with page.expect_download() as download:
        page.get_by_role("link", name="Abuse report as CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 301
    assert fits(page)


def test_the_api_and_the_page_take_any_subject_and_refuse_what_is_none(store, url):
    deliver(store, HOSTILE, counts(stream(), stream(target=OTHER, rate=1), link=1e6))
    when = {"from": format_time(START), "to": format_time(START + HOUR)}
    with signed_in(store, url) as client:
        found = client.get("/api/v1/traffic", params=when | {"address": f" {NETWORK} ", "limit": 1}).json()
        assert ([row["address"] for row in found["top"]], found["counts"]["addresses"]) == ([HOST], 2)
        for asked in ({}, {"link": found_link(client, when)}, {"address": "203.0.0.0/8"}, {"address": "::/0"}):
            shown = client.get("/traffic", params=when | asked)
            assert shown.status_code == 200 and "<img src=x" not in shown.text
            assert ("No traffic was counted" in shown.text) == (asked == {"address": "::/0"})
        for asked, status in (({"address": "x"}, 400), ({"link": "x"}, 404), ({"by": "x"}, 400), ({"last": "x"}, 400)):
            refused = client.get("/api/v1/traffic", params=asked)
            assert (refused.status_code, list(refused.json())) == (status, ["error"])


def found_link(client, when):
    (link,) = client.get("/api/v1/traffic", params=when).json()["links"]
    return link["link"]


def test_an_incident_opens_though_an_mmdb_file_is_missing(store, tmp_path):
    attack_in(store, witnessed(reflection(seconds=2)))
    settings = CollectorSettings(traffic=TrafficSettings(mmdb=(tmp_path / "gone.mmdb",)))
    with served(store, settings=settings) as url, signed_in(store, url) as client:
        assert all(text in client.get("/incidents/1").raise_for_status().text for text in ("gone.mmdb", OUTSIDE))


@pytest.mark.parametrize("reports_are_gone", [False, True])
def test_an_incidents_chart_shows_its_own_target_and_not_a_heavier_one(store, reports_are_gone):
    floods = (flood(START + 10, HOST, rate=5000), flood(START + 10, OTHER, agent="edge2", rate=900_000))
    (incident,) = [one for one in Feeder(store).feed(*floods, now=START + 20) if one.finding.target == HOST]
    deliver(store, "edge", counts(stream(start=START + 10, seconds=1, rate=1, weight=4900)))
    if reports_are_gone:
        store.reports.expire(2 * START, 2 * START)
    chart = detail_values(store, gather(store, incident), UTC, START + HOUR, internal=True)["chart"]
    (row,) = [row for row in chart.witnesses if row.name == "Packets"]
    assert row.summary == f"to {HOST}, peak {'4,900' if reports_are_gone else '5,000'} a second"
    assert len(json.loads(chart.data)) < 60
