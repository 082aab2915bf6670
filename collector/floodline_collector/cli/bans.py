"""`floodline bans`."""

import time
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Any

import click

from floodline_collector.cli.options import with_store
from floodline_collector.mitigation.reconcile import add_by_hand
from floodline_collector.model.ban import Ban
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_common.commands import DURATION, TIME, json_option, print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.text import printable
from floodline_common.times import DAY, format_time

_LONGEST_BAN = 365 * DAY
_WAIT_FOR_HOOK = 5


def _one_address(text: str) -> IPv4Address | IPv6Address:
    try:
        network = ip_network(text.strip())
    except ValueError:
        network = None
    if network is None or network.num_addresses > 1 or "%" in text:
        raise ValueError(f"{text!r} is not one IP address")
    return network.network_address


@click.group()
def bans() -> None:
    """List, add and remove bans. The collector runs the hook."""


@bans.command("list")
@click.option("--since", type=TIME, default="1d", show_default=True, help="Also those that are over, from this time.")
@json_option
@with_store
def list_bans(settings: CollectorSettings, store: Store, since: float, as_json: bool) -> None:
    """Show the bans in force, and those that ended or were withheld lately."""
    now = time.time()
    listed = [_summary(ban, now) for ban in store.bans.since(since)]
    if as_json:
        print_json({"armed": settings.bans.armed, "bans": listed})
        return
    width = max((len(ban["address"]) for ban in listed), default=0)
    for ban in listed:
        cause = f"incident {ban['incident']}" if ban["incident"] else "by hand"
        line = f"{ban['address']:{width}}  {ban['state']:9}  {ban['start']} to {ban['until']}  {cause}"
        note = ban["withheld"] or ban["problem"] or ban["lifted"]
        click.echo(printable(f"{line}: {note}" if note else line))
    if not listed:
        say("There are no bans." if settings.bans.armed else "There are no bans, and the hook is not armed.")


@bans.command()
@click.argument("address", type=_one_address)
@click.option("--for", "duration", type=DURATION, help="How long.  [default: the config's duration]")
@with_store
def add(settings: CollectorSettings, store: Store, address: IPv4Address | IPv6Address, duration: float | None) -> None:
    """Ban one of your own addresses. A blackhole cuts it off."""
    if duration is not None and not 0 < duration <= _LONGEST_BAN:
        raise FloodlineError("--for: a ban lasts from a second to a year")
    add_by_hand(store, settings.bans, address, duration or settings.bans.duration, time.time())
    _say_outcome(store, str(address), "banning")


@bans.command()
@click.argument("address", type=_one_address)
@click.option("--forget", is_flag=True, help="Do not run the hook: you have withdrawn the route yourself.")
@with_store
def remove(settings: CollectorSettings, store: Store, address: IPv4Address | IPv6Address, forget: bool) -> None:
    """Lift a ban now. The same attack does not bring it back."""
    now = time.time()
    with store.database.transaction():
        if not store.bans.lift(str(address), now, by_hand=True):
            raise FloodlineError(f"{address} has no ban")
        if forget:
            store.bans.mark_ended(_latest_ban(store, str(address)), now)
    _say_outcome(store, str(address), "unbanning")


def _latest_ban(store: Store, address: str) -> Ban:
    return [ban for ban in store.bans.on_address(address, since=0) if not ban.withheld][-1]


def _say_outcome(store: Store, address: str, pending: str) -> None:
    deadline = time.monotonic() + _WAIT_FOR_HOOK
    while True:
        ban = _latest_ban(store, address)
        state = ban.state(time.time())
        if state != pending or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    if state == "banned":
        say(f"{address} is banned until {format_time(int(ban.until))}.")
    elif state == "ended":
        say(f"{address} is no longer banned.")
    elif ban.problem:
        raise FloodlineError(f"the hook fails for {address}, and the collector will go on trying: {ban.problem}")
    else:
        say(f"Stored, but the hook has not finished for {address}. A running collector will see to it.")


def _summary(ban: Ban, now: float) -> dict[str, Any]:
    return {
        "address": ban.address,
        "state": ban.state(now),
        "start": format_time(int(ban.start)),
        "until": format_time(int(ban.until)),
        "incident": ban.incident,
        "packets_per_second": ban.packets_per_second,
        "withheld": ban.withheld,
        "lifted": ban.lifted,
        "problem": ban.problem,
    }
