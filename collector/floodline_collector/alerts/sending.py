"""Hands one alert to a webhook, Alertmanager or Apprise."""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any
from urllib.parse import parse_qs, urlencode

import httpx

from floodline_collector.alerts.planning import REMINDER_PERIOD
from floodline_collector.alerts.settings import Destination
from floodline_collector.model.alert import Alert, seconds_of
from floodline_common.errors import FloodlineError
from floodline_common.text import printable
from floodline_common.times import format_time

SEND_TIMEOUT = 10
_ALERTMANAGER_PATH = "/api/v2/alerts"
_ALERT_NAMES = {
    "silent-agents": "SilentAgents",
    "ban": "Ban",
    "ban-hook": "BanHookFails",
    "blind": "Blind",
    "test": "Test",
}
# Long enough for a collector to be restarted or replaced before Alertmanager calls the alert resolved.
_FIRES_FOR = 15 * REMINDER_PERIOD


class NotDelivered(FloodlineError):
    """The message gives the cause, and never the destination's URL."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        # The HTTP status, where the destination answered with one.
        self.status = status


async def send(destination: Destination, alert: Alert, now: float) -> None:
    if destination.channel == "apprise":
        async with _delivering():
            await asyncio.to_thread(_notify, destination, alert)
    elif destination.channel == "webhook":
        await request("POST", destination.url, destination.headers, alert.model_dump())
    else:
        url = destination.url.rstrip("/").removesuffix(_ALERTMANAGER_PATH) + _ALERTMANAGER_PATH
        await request("POST", url, destination.headers, [_for_alertmanager(destination, alert, now)])


async def request(method: str, url: str, headers: dict[str, str], document: object = None) -> None:
    # The answer's body is of no use, and might be of any size.
    async with (
        _delivering(),
        httpx.AsyncClient(verify=_system_trust(), timeout=None) as client,
        client.stream(method, url, json=document, headers={"User-Agent": "floodline"} | headers) as response,
    ):
        if not response.is_success:
            status = response.status_code
            raise NotDelivered(f"it answered {status} {response.reason_phrase[:60]}", status)


@asynccontextmanager
async def _delivering() -> AsyncIterator[None]:
    """Whatever a wrong URL, proxy or plugin raises fails this message, and holds up no other destination."""
    try:
        async with asyncio.timeout(SEND_TIMEOUT):
            yield
    except NotDelivered:
        raise
    except TimeoutError:
        raise NotDelivered(f"no answer in {SEND_TIMEOUT} s") from None
    except Exception as error:
        raise NotDelivered(printable(str(error))[:200] or type(error).__name__) from None


@cache
def _system_trust() -> ssl.SSLContext:
    """An internal receiver's CA is in the system's store, not in the list that httpx ships."""
    return ssl.create_default_context()


def _for_alertmanager(destination: Destination, alert: Alert, now: float) -> dict[str, Any]:
    # Labels are an alert's identity, so whatever may change while it is open is an annotation.
    name = _ALERT_NAMES.get(alert.kind, "Incident")
    labels = {"alertname": f"Floodline{name}", "service": alert.service, **destination.labels, "key": alert.key}
    annotations = {"summary": alert.summary, "kind": alert.kind, "level": alert.level, "target": alert.target}
    if alert.event == "close":
        # The same time in each repeat: one whose clock lags ours takes the close once that time has come.
        ends = max(seconds_of(alert.time), seconds_of(alert.opened))
    else:
        ends = now + (2 * REMINDER_PERIOD if alert.event == "test" else _FIRES_FOR)
    return {
        "labels": {label: value for label, value in labels.items() if value},
        "annotations": {label: value for label, value in annotations.items() if value},
        "startsAt": alert.opened,
        "endsAt": format_time(ends),
        **({"generatorURL": alert.url} if alert.url else {}),
    }


def _notify(destination: Destination, alert: Alert) -> None:
    import apprise

    # Its complaints come back in the result, and are logged once, with the destination's name.
    logging.getLogger("apprise").propagate = False
    notifier = apprise.Apprise()
    notifier.add(apprise.Apprise.instantiate(apprise_url(destination, alert)) or [])
    result = notifier.notify(
        title=alert.title,
        body="\n".join(filter(None, (alert.summary, alert.url))),
        body_format=apprise.NotifyFormat.TEXT,
        notify_type=apprise.NotifyType.SUCCESS if alert.event == "close" else apprise.NotifyType.FAILURE,
        timeout=SEND_TIMEOUT,
    )
    if not result:
        complaints = [printable(entry.message) for entry in result.logs()] or ["Apprise failed"]
        # Its plugins give the HTTP status only in their words.
        status = re.search(r"error=(\d{3})\b", " ".join(complaints))
        raise NotDelivered(complaints[0][:200], int(status[1]) if status else None)


def apprise_url(destination: Destination, alert: Alert) -> str:
    """A pager gets the alert's level, and its key, so that an escalation joins its page and a close resolves it."""
    if destination.pager is None:
        return destination.url
    query = destination.url.partition("?")[2]
    wanted = destination.pager.options(alert.key, alert.level)
    added = urlencode({option: value for option, value in wanted.items() if option not in parse_qs(query)}, safe=":")
    return destination.url.removesuffix("?") + ("&" if query else "?") + added
