"""Hands one alert to a webhook, Alertmanager or Apprise."""

import asyncio
import logging
import ssl
from functools import cache
from typing import Any
from urllib.parse import parse_qs, urlencode

import httpx

from floodline_collector.alerts.planning import REMINDER_PERIOD
from floodline_collector.alerts.settings import Destination
from floodline_collector.model.alert import Alert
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


async def send(destination: Destination, alert: Alert, now: float) -> None:
    try:
        async with asyncio.timeout(SEND_TIMEOUT):
            if destination.channel == "apprise":
                await asyncio.to_thread(_notify, destination, alert)
            elif destination.channel == "webhook":
                await _post(destination, destination.url, alert.model_dump())
            else:
                url = destination.url.rstrip("/").removesuffix(_ALERTMANAGER_PATH) + _ALERTMANAGER_PATH
                await _post(destination, url, [_for_alertmanager(destination, alert, now)])
    except TimeoutError:
        raise NotDelivered(f"no answer in {SEND_TIMEOUT} s") from None


async def _post(destination: Destination, url: str, document: object) -> None:
    headers = {"User-Agent": "floodline"} | destination.headers
    try:
        # The answer's body is of no use, and might be of any size.
        async with (
            httpx.AsyncClient(verify=_system_trust(), timeout=None) as client,
            client.stream("POST", url, json=document, headers=headers) as response,
        ):
            if not response.is_success:
                raise NotDelivered(f"it answered {response.status_code} {response.reason_phrase[:60]}")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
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
    fires_for = {"close": 0, "test": 2 * REMINDER_PERIOD}.get(alert.event, _FIRES_FOR)
    return {
        "labels": {label: value for label, value in labels.items() if value},
        "annotations": {label: value for label, value in annotations.items() if value},
        "startsAt": alert.opened,
        "endsAt": format_time(now + fires_for),
        **({"generatorURL": alert.url} if alert.url else {}),
    }


def _notify(destination: Destination, alert: Alert) -> None:
    import apprise

    # Its complaints come back in the result, and are logged once, with the destination's name.
    logging.getLogger("apprise").propagate = False
    notifier = apprise.Apprise()
    notifier.add(apprise.Apprise.instantiate(apprise_url(destination, alert.key)) or [])
    result = notifier.notify(
        title=alert.title,
        body="\n".join(filter(None, (alert.summary, alert.url))),
        body_format=apprise.NotifyFormat.TEXT,
        notify_type=apprise.NotifyType.SUCCESS if alert.event == "close" else apprise.NotifyType.FAILURE,
        timeout=SEND_TIMEOUT,
    )
    if not result:
        raise NotDelivered(next((printable(entry.message)[:200] for entry in result.logs()), "Apprise failed"))


def apprise_url(destination: Destination, key: str) -> str:
    """A pager gets the alert's key, so that an escalation joins its page and a close resolves it."""
    if destination.key_parameter is None:
        return destination.url
    query = destination.url.partition("?")[2]
    wanted = {destination.key_parameter: key, "action": "map"}
    added = urlencode({option: value for option, value in wanted.items() if option not in parse_qs(query)})
    return destination.url.removesuffix("?") + ("&" if query else "?") + added
