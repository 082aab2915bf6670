"""`floodline alerts`."""

import time

import click

from floodline_collector.alerts.silencing import (
    describe_silence,
    end_silence,
    parse_start,
    set_silence,
    silence_summary,
)
from floodline_collector.cli.options import user_name, with_settings, with_store
from floodline_collector.model.alert import Concern, new_alert, new_key
from floodline_collector.model.service import network_name, typed_network
from floodline_collector.model.silence import Silence
from floodline_collector.settings import CollectorSettings
from floodline_collector.status.services import service_names
from floodline_collector.store import Store
from floodline_common.commands import DURATION, json_option, print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.text import printable
from floodline_common.times import format_time


@click.group()
def alerts() -> None:
    """Test alert destinations, see what was sent, and set silences."""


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
    messages, now = store.alerts.latest(limit), time.time()
    silences = store.silences.not_over(now)
    if as_json:
        listed = [
            {key: getattr(message, key) for key in ("destination", "state", "attempts", "problem")}
            | {"alert": message.alert.model_dump()}
            for message in messages
        ]
        of_services = {service: format_time(int(until)) for service, until in store.silences.of_services(now).items()}
        print_json({"messages": listed, "silences": of_services, "all_silences": list(map(silence_summary, silences))})
        return
    for message in messages:
        state = message.state + (f" ({message.problem})" if message.problem else "")
        when, alert = format_time(int(message.queued)), message.alert
        click.echo(printable(f"{when}  {message.destination}  {state}  {alert.event}: {alert.summary}"))
    for one in silences:
        click.echo(printable(f"{describe_silence(one, now)} (silence {one.id})"))
    if not messages:
        say("No alert has been queued." if settings.alerts.destination else "No destination is configured.")


@alerts.command()
@click.argument("service", required=False)
@click.option(
    "--address",
    type=lambda text: network_name(typed_network(text)),
    metavar="ADDRESS",
    help="Silence this address or prefix instead.",
)
@click.option("--agent", metavar="NAME", help="Silence this agent instead; * is a wildcard.")
@click.option("--for", "duration", type=DURATION, default="1h", show_default=True, help="How long; 0 ends a silence.")
@click.option(
    "--from",
    "start",
    type=lambda text: parse_start(text, time.time()),
    metavar="TIME",
    help="When it starts: a time, or a wait such as 2h.  [default: now]",
)
@click.option("--reason", default="", help="Why, for your colleagues.")
@with_store
def silence(
    settings: CollectorSettings,
    store: Store,
    service: str | None,
    address: str | None,
    agent: str | None,
    duration: float,
    start: float | None,
    reason: str,
) -> None:
    """Hold back the alerts of a SERVICE, an address or an agent for a time. Incidents and bans go on."""
    if service is not None or (address is None and agent is None):
        [service, *others] = service_names(settings, store, service)
        if others:
            raise FloodlineError(f"name the service: {', '.join([service, *others])}")
    now = time.time()
    start = now if start is None else start
    made = set_silence(store, Silence(start, start + duration, service, address, agent, reason, user_name()), now)
    say(f"{describe_silence(made, now)} (silence {made.id})." if duration else f"{made.subject} is no longer silenced.")


@alerts.command()
@click.argument("silence_id", metavar="ID", type=int)
@with_store
def unsilence(settings: CollectorSettings, store: Store, silence_id: int) -> None:
    """End a silence, or call off one that has yet to start. `floodline alerts list` has their ids."""
    if (ended := end_silence(store, silence_id, user_name(), time.time())) is None:
        raise FloodlineError(f"there is no silence {silence_id}")
    say(f"Silence {ended.id}, on {ended.subject}, has ended.")
