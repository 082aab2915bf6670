"""The page in headless Chromium."""

import re
import time

from playwright.sync_api import expect

from floodline_collector.forecast.history import store_outlooks
from floodline_collector.model.series import Point
from floodline_collector.web.exports.incidents import export_incident
from floodline_collector.web.server import sign_in_link
from floodline_common.times import DAY, format_time
from support.browser import IN_BROWSER, sign_in
from support.evidence import VICTIM, Feeder, calm, flood
from support.forecasts import add_posts, constant_model
from support.web import hostile_incident

pytestmark = IN_BROWSER


def test_signing_in_and_out(page, store, url):
    page.goto(f"{url}/agents")
    page.get_by_label("Link or token").fill(sign_in_link(store, url))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Agents and feeds")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    page.goto(url)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_an_empty_install_shows_the_next_step_and_then_an_attack_appears(page, store, url):
    sign_in(page, store, url)
    expect(page.get_by_text("floodline agents invite")).to_be_visible()
    Feeder(store).feed(flood(time.time() - 2), now=time.time())
    page.get_by_role("link", name=f"SYN flood on {VICTIM}").click()
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_text("acknowledged")).to_be_visible()
    assert store.incidents.get(1).acknowledged
    page.get_by_label("Copy the tcpdump filter").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    assert VICTIM in page.evaluate("navigator.clipboard.readText()")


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


def test_each_row_reads_out_its_value_under_the_pointer(page, store, url):
    moment = int(time.time()) - DAY
    store.timeline.raise_to("default", [Point(moment, 600, 40, 12_345, 1_234_567, reporters=3)])
    span = f"from={format_time(moment)}&to={format_time(moment + 600)}"
    sign_in(page, store, url)
    page.goto(f"{url}/timeline?{span}")
    page.locator(".plot.tall").hover()
    readouts = [re.compile("· severity 40$"), "12,345 a second", "1.23 Mbit/s", "no data", "3 reporting"]
    expect(page.locator("#chart output")).to_have_text(readouts)


def test_local_time_and_theme_are_kept(page, store, url):
    hostile_incident(store)
    sign_in(page, store, url, then="/incidents/1")
    expect(page.locator("#summary")).to_contain_text("JST")
    page.get_by_role("button", name="Time: local").click()
    page.get_by_role("button", name="Theme: auto").click()
    page.reload()
    expect(page.locator("#summary")).to_contain_text("UTC")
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
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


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


def test_an_exception_is_made_and_removed_on_its_incident_s_page(page, store, url):
    Feeder(store).feed(flood(time.time() - 2, rate=300), now=time.time())
    sign_in(page, store, url, then="/incidents/1")
    page.get_by_role("button", name="Close as a false alarm").click()
    page.get_by_role("button", name="Ignore this vector").click()
    expect(page.locator("#holds")).to_contain_text("up to 450 packets a second")
    page.get_by_role("button", name="Remove the exception").click()
    expect(page.locator("#holds")).to_be_empty()
    assert store.exceptions.active(0) == []
