"""Headless Chromium. It is slow to start, so the tests of a file share one."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from floodline_collector.web.server import sign_in_link
from support.needs import needs_programs

IN_BROWSER = [needs_programs("chromium"), pytest.mark.xdist_group("browser")]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}
at_both_widths = pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
expect.set_options(timeout=30_000)


def launched():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


def sign_in(page, store, url, name="admin", then=""):
    page.goto(sign_in_link(store, url, name, then))
    page.get_by_role("button", name=f"Sign in as {name}").click()
    page.wait_for_url(lambda address: "/login" not in address)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
