"""`floodline alerts`."""

import time

import click

from floodline_collector.cli.options import with_settings, with_store
from floodline_collector.model.alert import Concern, new_alert, new_key
from floodline_collector.settings import CollectorSettings
from floodline_collector.status.services import service_names
from floodline_collector.store import Store
from floodline_common.commands import DURATION, json_option, print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.text import printable
from floodline_common.times import DAY, format_time

_LONGEST_SILENCE = 365 * DAY


@click.group()
def alerts() -> None:
    """Test alert destinations, see what was sent, and silence a service."""


@alerts.command("test")
@click.argument("names", metavar="[DESTINATION]...", nargs=-1)
@with_settings
def send_trial(settings: CollectorSettings, names: tuple[str, ...]) -> None:
    """Send a trial alert to each destination, or to those named."""
    import asyncio

    from floodline_collector.alerts.sending import NotDelivered, send

    destinations = {destination.name: destination for destination in settings.alerts.destination}
    if not destinations:
        raise FloodlineError("there is no destination: add an [[alerts.destination]] to the collector's config")
    if unknown := [name for name in names if name not in destinations]:
        raise FloodlineError(f"there is no destination {unknown[0]!r}; there are: {', '.join(destinations)}")
    trial = Concern(kind="test", level="low", summary="A trial alert from Floodline. Nothing is under attack.")
    failed = []
    for name in names or destinations:
        now = time.time()
        try:
            asyncio.run(send(destinations[name], new_alert(trial, "test", new_key("test", now), now), now))
            click.echo(f"{name}: delivered")
        except NotDelivered as error:
            click.echo(printable(f"{name}: not delivered: {error}"))
            failed.append(name)
    if failed:
        raise FloodlineError(f"the trial did not reach {', '.join(failed)}")


@alerts.command("list")
@click.option("--limit", type=click.IntRange(1, 100_000), default=30, show_default=True, help="How many messages.")
@json_option
@with_store
def list_messages(settings: CollectorSettings, store: Store, limit: int, as_json: bool) -> None:
    """Show the latest messages in the outbox, and the silences."""
    messages = store.alerts.latest(limit)
    silences = {service: format_time(int(until)) for service, until in store.alerts.silences(time.time()).items()}
    if as_json:
        listed = [
            {key: getattr(message, key) for key in ("destination", "state", "attempts", "problem")}
            | {"alert": message.alert.model_dump()}
            for message in messages
        ]
        print_json({"messages": listed, "silences": silences})
        return
    for message in messages:
        state = message.state + (f" ({message.problem})" if message.problem else "")
        when, alert = format_time(int(message.queued)), message.alert
        click.echo(printable(f"{when}  {message.destination}  {state}  {alert.event}: {alert.summary}"))
    for service, until in silences.items():
        click.echo(printable(f"{service} is silenced until {until}"))
    if not messages:
        say("No alert has been queued." if settings.alerts.destination else "No destination is configured.")


@alerts.command()
@click.argument("service", required=False)
@click.option("--for", "duration", type=DURATION, default="1h", show_default=True, help="How long; 0 ends a silence.")
@with_store
def silence(settings: CollectorSettings, store: Store, service: str | None, duration: float) -> None:
    """Hold back a SERVICE's alerts for a time. Incidents and bans go on."""
    if duration > _LONGEST_SILENCE:
        raise FloodlineError("--for: a silence lasts a year at most")

    [name, *others] = service_names(settings, store, service)
    if others:
        raise FloodlineError(f"name the service: {', '.join([name, *others])}")
    until = time.time() + duration
    store.alerts.silence(name, until)
    say(f"{name} is silenced until {format_time(int(until))}." if duration else f"{name} is no longer silenced.")
