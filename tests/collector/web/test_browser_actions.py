"""Acting on the page, in headless Chromium."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from floodline_common.times import DAY
from support.browser import IN_BROWSER, at_both_widths, fits, sign_in
from support.evidence import VICTIM, Feeder, flood

pytestmark = IN_BROWSER


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def open_incident(page, store, url):
    Feeder(store).feed(flood(time.time() - 2, rate=300), now=time.time())
    sign_in(page, store, url, "alice", then="/incidents/1")


def deeds(store):
    return [f"{action.author} {action.deed}" for action in store.logbook.actions_on(1)]


@at_both_widths
def test_double_clicks_do_nothing_twice_and_a_note_being_typed_is_kept(page, store, url):
    open_incident(page, store, url)
    places = [one.bounding_box() for one in page.locator("#actions button:visible").all()]
    button(page, "Mark as real").dblclick(delay=150)
    expect(page.locator("#holds")).to_contain_text("Marked as real by alice")
    assert [one.bounding_box() for one in page.locator("#actions button:visible").all()] == places
    page.get_by_label("A note").fill("called the upstream")
    button(page, "Acknowledge").dblclick()
    expect(page.locator("#holds")).to_contain_text("Acknowledged by alice")
    expect(page.get_by_label("A note")).to_have_value("called the upstream")
    button(page, "Add the note").dblclick()
    expect(page.locator("#notes q")).to_have_text(["called the upstream"])
    expect(page.get_by_label("A note")).to_have_value("")
    button(page, "False alarm…").dblclick()
    expect(page.get_by_role("dialog")).to_contain_text("lifts its ban")
    behind = "[...document.querySelectorAll('#holds button')].map(one => getComputedStyle(one).pointerEvents)"
    assert page.evaluate(behind) == ["none", "none"]
    page.mouse.click(5, 5)
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert (deeds(store), store.incidents.get(1).is_open) == (
        ["alice marked it as real", "alice acknowledged it"],
        True,
    )


def test_a_click_just_after_a_refresh_has_moved_a_button_is_not_taken(page, store, url):
    open_incident(page, store, url)
    button(page, "Acknowledge").click()
    expect(button(page, "Take back the acknowledgement")).to_be_enabled()
    # The page's time stands still from here on, so the click comes at the very moment of the refresh.
    page.clock.pause_at(time.time() + 60)
    store.incidents.set_ruling(1, "real")
    store.incidents.acknowledge(1, None)
    page.evaluate("import('/static/live.js').then(live => live.refresh())")
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    button(page, "Take back the ruling").click(force=True)
    page.evaluate("import('/static/live.js').then(live => live.refresh())")
    assert (sent, store.incidents.get(1).ruling) == ([], "real")


@at_both_widths
def test_a_ruling_an_exception_and_a_note_bear_a_name_and_are_taken_back(page, store, url):
    open_incident(page, store, url)
    button(page, "False alarm…").click()
    page.get_by_label("Ignore this vector").select_option("7d")
    button(page, "Close as a false alarm").click()
    expect(page.locator("#holds")).to_contain_text("up to 450 packets a second")
    expect(page.locator("#holds")).to_contain_text("Exception 1, by alice")
    assert not store.incidents.get(1).is_open
    button(page, "Take back the ruling").click()
    expect(page.locator("#holds")).to_be_empty()
    assert (store.incidents.get(1).is_open, store.exceptions.active(0)) == (True, [])
    page.get_by_label("A note").fill("hunter2")
    page.keyboard.press("Enter")
    button(page, "Remove…").click()
    button(page, "Remove the note").click()
    expect(page.locator("#notes")).to_contain_text("alice removed a note")
    expect(page.locator("main")).not_to_contain_text("hunter2")


@at_both_widths
def test_a_silence_is_planned_in_local_time_and_a_refusal_keeps_the_form(page, store, url):
    start = int(time.time() + DAY) // 60 * 60
    sign_in(page, store, url, "alice", then="/alerts")
    button(page, "Silence…").click()
    page.get_by_label("Address or name").fill("192.0.2")
    page.get_by_label("Starting").fill(f"{datetime.fromtimestamp(start, ZoneInfo('Asia/Tokyo')):%Y-%m-%dT%H:%M}")
    button(page, "Set the silence").click()
    expect(page.get_by_role("dialog")).to_contain_text("That was not done: address: '192.0.2' is not an address")
    assert fits(page)
    page.get_by_label("Address or name").fill(VICTIM)
    button(page, "Set the silence").click()
    expect(page.locator("#silences")).to_contain_text(f"Alerts for {VICTIM} will be silenced")
    assert [(one.start, one.author) for one in store.silences.not_over(0)] == [(start, "alice")]
    button(page, "Call off the silence").click()
    expect(page.get_by_text("No alert is held back")).to_be_visible()


@at_both_widths
def test_the_machinery_is_in_view_and_a_failed_unban_does_not_look_like_success(page, store, busy_url):
    sign_in(page, store, busy_url, "alice")
    faults = [
        "Alerts are not reaching pager: it answered 401",
        "Agent mail",
        "app.log: no such file",
        "never connected",
    ]
    expect(page.locator("#faults li")).to_contain_text(faults)
    expect(page.locator("#holds li")).to_contain_text(["not lifted", "in force", "The agents ignore", "Load test"])
    page.get_by_role("link", name="Mitigation").click()
    rule = page.locator("#live li").filter(has_text=f"Filter on {VICTIM}")
    button(rule, "Lift…").click()
    button(rule, "Lift it now").click()
    expect(rule).to_contain_text("being lifted")
    store.bans.mark_failed(store.bans.get(1), "the router refused", time.time() + 60)
    page.reload()
    expect(rule).to_contain_text(["not lifted"])
    expect(rule).to_contain_text("may still be dropping traffic. the router refused")
    assert deeds(store)[-1].startswith(f"alice asked to lift the rule on {VICTIM}")
    page.get_by_role("link", name="Alerts").click()
    expect(page.locator("#destinations .status")).to_have_text(["delivering", "failing"])
    expect(page.locator("#undelivered")).to_contain_text("401 Unauthorized")
    assert "s3cret" not in page.content()
