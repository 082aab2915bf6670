"""Reading the page, in headless Chromium."""

import re
import time
from datetime import datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from floodline_collector.forecast.history import store_outlooks
from floodline_collector.model.series import Point
from floodline_collector.web.exports.incidents import export_incident
from floodline_collector.web.server import sign_in_link
from floodline_common.times import DAY, HOUR, format_time
from support.alerting import report_health
from support.browser import IN_BROWSER, at_both_widths, fits, sign_in
from support.busy_site import LONG_NAME, add_earlier_incidents
from support.evidence import VICTIM, Feeder, calm, flood
from support.forecasts import add_posts, constant_model
from support.web import hostile_incident, served

pytestmark = IN_BROWSER
TOKYO = ZoneInfo("Asia/Tokyo")


def test_an_alert_s_link_survives_signing_in_through_a_new_link_in_another_tab(page, store, url):
    hostile_incident(store)
    page.goto(f"{url}/incidents/1")
    other_tab = page.context.new_page()
    sign_in(other_tab, store, url, "alice")
    assert other_tab.url == f"{url}/incidents/1"
    other_tab.get_by_role("button", name="Sign out alice").click()
    expect(other_tab.get_by_role("heading", name="Sign in")).to_be_visible()
    page.get_by_label("Link or token").fill(sign_in_link(store, url, "bob"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out bob")).to_be_visible()
    assert page.url == f"{url}/incidents/1"


@at_both_widths
def test_the_first_steps_stay_until_an_agent_is_heard(page, store, url):
    sign_in(page, store, url)
    page.get_by_label("Copy floodline agents invite").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "floodline agents invite web1"
    store.agents.enrol("web1", "web1", time.time() + DAY, time.time())
    page.reload()
    expect(page.get_by_role("heading", name="Now start the agent on web1")).to_be_visible()
    expect(page.locator("#steps li").last).to_contain_text(re.compile("sudo .* run --state-dir"))
    expect(page.locator("main")).not_to_contain_text("silent")
    assert fits(page)
    report_health(store, "web1", time.time())
    Feeder(store).feed(flood(time.time() - 2), now=time.time())
    expect(page.get_by_role("link", name=f"SYN flood on {VICTIM}")).to_be_visible()
    expect(page.locator("#steps li")).to_have_count(0)


@at_both_widths
def test_a_large_fleet_has_a_summary_and_every_page_fits(page, store, busy_url):
    sign_in(page, store, busy_url, then="/agents")
    summary = ["All 240", "1 silent", "1 partly blind", "1 never connected", "237 working"]
    expect(page.get_by_label("Agents by state").get_by_role("link")).to_have_text(summary)
    colours = page.locator("#agents .status").evaluate_all("tags => tags.map(tag => getComputedStyle(tag).color)")
    assert (len(colours), len(set(colours))) == (50, 4)
    name, state = (page.locator("#agents li").nth(1).locator(part).bounding_box() for part in ("a", ".status"))
    assert name["x"] + name["width"] <= state["x"]
    page.get_by_role("link", name=LONG_NAME).click()
    expect(page.get_by_text("no such file").first).to_be_visible()
    for path in ("/agents", f"/agents/{LONG_NAME}", "/", "/incidents", "/incidents/1", "/mitigation", "/alerts"):
        page.goto(busy_url + path)
        assert fits(page), path


@at_both_widths
def test_an_old_incident_is_found_by_paging_and_by_search(page, store, url):
    add_earlier_incidents(store, time.time(), 260)
    sign_in(page, store, url)
    page.get_by_role("link", name="Search all 260").click()
    page.get_by_role("link", name="Last", exact=True).click()
    expect(page.get_by_text("251 to 260 of 260 incidents")).to_be_visible()
    page.get_by_label("Address, prefix or host").fill("192.0.2.300")
    page.get_by_label("Vector").select_option("NTP amplification")
    page.get_by_role("button", name="Find").click()
    # The second refresh is asked for once the first is drawn.
    for _ in range(2):
        page.wait_for_event("response", lambda response: response.request.resource_type == "fetch")
    expect(page.get_by_role("alert")).to_contain_text("'192.0.2.300' is not an address or a prefix")
    page.get_by_label("Address, prefix or host").fill("192.0.2.160/29")
    page.get_by_role("button", name="Find").click()
    expect(page.locator("#found li")).to_have_count(3)
    # The browser is in Tokyo. Read as UTC, this time would be after the one that is 160 hours old.
    page.get_by_label("To", exact=True).fill(
        f"{datetime.fromtimestamp(time.time() - 165 * HOUR, TOKYO):%Y-%m-%dT%H:%M}"
    )
    page.get_by_role("button", name="Find").click()
    expect(page.locator("#found li")).to_contain_text(["#260"])
    expect(page.locator("#found li")).to_have_count(1)


def test_zooming_from_a_year_to_a_second_keeps_the_peak_and_the_range_in_the_url(page, store, url):
    moment = int(time.time()) - 100 * DAY
    [attack] = Feeder(store).feed(flood(moment), calm(moment - 60))
    sign_in(page, store, url, then="/timeline?last=1y")
    chart, peak = page.locator("#chart"), page.get_by_text(f"peak medium {attack.finding.severity}")
    for _ in range(12):
        expect(peak).to_be_visible()
        start, end = (chart.get_attribute(f"data-{edge}") for edge in ("start", "end"))
        if (seconds := float(end) - float(start)) <= 1:
            break
        box = page.locator(".plot.tall").bounding_box()
        x = box["x"] + box["width"] * (moment + 0.5 - float(start)) / seconds
        page.mouse.move(x - 15, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(x + 15, box["y"] + 50)
        page.mouse.up()
        page.wait_for_selector(f'#chart:not([data-start="{start}"][data-end="{end}"])')
    assert (float(start), seconds) == (moment, 1)
    page.reload()
    expect(chart).to_have_attribute("data-start", start)
    page.keyboard.press("-")
    expect(chart).not_to_have_attribute("data-start", start)
    page.go_back()
    expect(chart).to_have_attribute("data-start", start)


@at_both_widths
def test_dragging_to_the_right_edge_of_a_year_keeps_today_s_flood(page, store, url):
    Feeder(store).feed(flood(time.time() - 60))
    sign_in(page, store, url, then="/timeline?last=1y")
    box = page.locator(".plot.tall").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.9, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 1, box["y"] + 50)
    page.mouse.up()
    page.wait_for_url(re.compile(r"last=3\d{6}s"))
    expect(page.get_by_role("img", name="Severity: peak medium")).to_be_visible()


@at_both_widths
def test_values_are_read_by_mouse_by_finger_and_by_keyboard(page, store, url):
    moment = int(time.time()) - DAY
    store.timeline.raise_to("default", [Point(moment, 600, 40, 12_345, 1_234_567, reporters=3)])
    store.timeline.raise_to("default", [Point(moment + 10, 1, 90, 99_000)])
    span = urlencode({"from": format_time(moment), "to": format_time(moment + 600)})
    sign_in(page, store, url, then=f"/timeline?{span}")
    outputs = page.locator("#chart output:visible")
    for point_at in (page.locator(".plot.tall").hover, page.locator(".plot.tall").tap):
        point_at()
        expect(outputs).to_have_text([re.compile("· severity 40$"), "12,345 a second", "1.23 Mbit/s", "3 reporting"])
        page.locator("h1").hover()
        expect(outputs.filter(has_text="severity")).to_have_count(0)
    page.keyboard.press("Shift+ArrowRight")
    expect(outputs).to_contain_text(["severity 90", "99,000 a second"])
    page.keyboard.press("Shift+ArrowRight")
    expect(outputs).to_contain_text(["severity 40"])


def test_fast_keys_all_count_and_a_refused_range_says_why(page, store, url):
    sign_in(page, store, url, then="/timeline?last=64m")
    page.evaluate(
        "for (const key of '+++') document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
    )
    page.wait_for_url("**last=60s")
    page.evaluate("import('/static/live.js').then(live => live.inTurn(() => live.go('?last=99y')))")
    expect(page.get_by_role("status")).to_contain_text(["A range runs forward"])
    expect(page.locator("#stale")).to_be_hidden()
    assert page.url.endswith("last=60s")


def test_the_presets_of_an_analysis_end_where_its_files_do(page, store):
    Feeder(store).feed(flood(time.time() - 40 * DAY))
    with served(store, is_live=False) as url:
        sign_in(page, store, url, then="/timeline")
        page.get_by_role("link", name="5 min").click()
        expect(page.get_by_role("link", name="5 min")).to_have_attribute("aria-current", "true")
        expect(page.get_by_role("img", name="Severity: peak medium")).to_be_visible()
        page.goto("about:blank")


def test_the_zone_button_agrees_with_the_axis_when_two_ports_are_open(page, store, url):
    sign_in(page, store, url, then="/timeline")
    expect(page.locator("figcaption")).to_contain_text("JST")
    with served(store) as other_url:
        other_tab = page.context.new_page()
        sign_in(other_tab, store, other_url)
        other_tab.get_by_role("button", name="Time: local").click()
        other_tab.get_by_role("button", name="Theme: auto").click()
        other_tab.close()
    expect(page.locator("figcaption")).to_contain_text("UTC")
    expect(page.get_by_role("button", name="Time: UTC")).to_be_visible()
    page.reload()
    expect(page.get_by_role("button", name="Time: UTC")).to_be_visible()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")


def test_hostile_text_stays_text_and_no_page_overflows_a_phone(page, store, url, tmp_path):
    report = tmp_path / "report.html"
    report.write_bytes(export_incident(store, hostile_incident(store), "html", time.time()))
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, store, url)
    for address in (url, f"{url}/timeline", f"{url}/incidents/1", report.as_uri()):
        page.goto(address)
        expect(page.locator("main")).to_contain_text("<img src=x")
        assert page.evaluate("[window.owned, document.querySelector('main img')]") == [None, None]
        assert fits(page)


def test_a_forecast_is_a_row_beside_what_happened(page, store, url):
    now = time.time()
    add_posts(store, {int(now // DAY) - age: ["a fine day", "awful service"] for age in range(1, 36)})
    store.forecasts.set_model(constant_model(0.25))
    for issued in (now - 2 * DAY, now):
        store_outlooks(store, ["default"], issued)
    sign_in(page, store, url, then="/timeline?last=7d")
    expect(page.get_by_role("img", name="Outlook: peak 25% chance of an attack")).to_be_visible()
    expect(page.get_by_role("listitem").filter(has_text="still to come")).to_contain_text(
        "Probability of an attack: 25%"
    )
    expect(page.get_by_text("no data on packets")).to_be_visible()
    Feeder(store).feed(calm(now // DAY * DAY - DAY / 2))
    expect(page.get_by_text("no attack was seen")).to_be_visible()
