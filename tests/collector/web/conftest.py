import pytest

from support.browser import launched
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
def page(browser, url):
    """Any error on the console fails the test, but for a request that the collector refused."""
    context = browser.new_context(timezone_id="Asia/Tokyo", permissions=["clipboard-read", "clipboard-write"])
    opened, errors = context.new_page(), []
    opened.on("console", lambda message: message.type == "error" and errors.append(message.text))
    opened.on("pageerror", lambda error: errors.append(str(error)))
    yield opened
    context.close()
    assert [error for error in errors if "status of 400" not in error] == []
