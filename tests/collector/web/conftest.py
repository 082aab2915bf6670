import re
import time

import pytest

from support import busy_site
from support.browser import DESKTOP, launched
from support.web import served


@pytest.fixture
def store_location(tmp_path):
    return str(tmp_path / "floodline.db")


@pytest.fixture
def url(store):
    with served(store) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running in this thread, so it cannot outlive the tests that use it."""
    yield from launched()


@pytest.fixture
def busy_url(store):
    busy_site.fill(store, time.time())
    with served(store, settings=busy_site.SETTINGS) as address:
        yield address


@pytest.fixture
def viewport():
    return DESKTOP


@pytest.fixture
def page(browser, url, viewport):
    """Any error on the console fails the test, but for a request that was refused or outlived its server."""
    context = browser.new_context(
        viewport=viewport, has_touch=True, timezone_id="Asia/Tokyo", permissions=["clipboard-read", "clipboard-write"]
    )
    opened, errors = context.new_page(), []
    opened.on("console", lambda message: message.type == "error" and errors.append(message.text))
    opened.on("pageerror", lambda error: errors.append(str(error)))
    yield opened
    context.close()
    assert [error for error in errors if not re.search("status of 400|CONNECTION_REFUSED", error)] == []
