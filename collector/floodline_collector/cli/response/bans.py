"""`floodline bans`."""

import time
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_network

import click

from floodline_collector.cli.options import user_name, with_store
from floodline_collector.incidents.actions import find
from floodline_collector.mitigation import by_hand
from floodline_collector.mitigation.describe import ban_summary
from floodline_collector.model.ban import TRIAL_PATIENCE, Ban
from floodline_collector.model.service import network_name
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_common.commands import DURATION, TIME, json_option, print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.text import printable
from floodline_common.times import format_time

_WAIT_FOR_HOOK = 5
_PLACE, _LIFT = "asked for", "asked to lift"
# Set aside for documentation, so a script that really cuts it off harms nobody.
_TRIAL_ADDRESS = "192.0.2.254"

duration_option = click.option("--for", "duration", type=DURATION, help="How long.  [default: its policy's duration]")
vector_option = click.option("--vector", help="Only the rule for this vector, such as ntp-amplification.")


def _address_or_prefix(text: str) -> str:
    try:
        network = ip_network(text.strip())
    except ValueError:
        network = None
    if network is None or "%" in text:
        raise ValueError(f"{text!r} is not an IP address or a prefix")
    return network_name(network)


def _one_address(text: str) -> IPv4Address | IPv6Address:
    if "/" in (address := _address_or_prefix(text)):
        raise ValueError(f"{text!r} is not one IP address")
    return ip_network(address).network_address


@click.group()
def bans() -> None:
    """List, add and remove bans and filter rules. The collector carries them out."""


@bans.command("list")
@click.option("--since", type=TIME, default="1d", show_default=True, help="Also those that are over, from this time.")
@json_option
@with_store
def list_bans(settings: CollectorSettings, store: Store, since: float, as_json: bool) -> None:
    """Show the bans and rules in force, and those that ended or were withheld lately."""
    now = time.time()
    listed = [ban_summary(ban, now) for ban in store.bans.since(since)]
    if as_json:
        print_json({"armed": settings.bans.armed, "bans": listed})
        return
    width = max((len(ban["address"]) for ban in listed), default=0)
    for ban in listed:
        cause = f"incident {ban['incident']}" if ban["incident"] else "by hand"
        state = {"banning": "filtering", "banned": "filtered"}.get(ban["state"]) if ban["rule"] else None
        line = f"{ban['address']:{width}}  {state or ban['state']:9}  {ban['start']} to {ban['until']}  {cause}"
        note = ban["withheld"] or ban["problem"] or ban["lifted"]
        click.echo(printable(f"{line}: {note}" if note else line))
        if ban["rule"]:
            click.echo(printable(f"{'':{width}}  rule for {ban['rule']['vector']}: {ban['rule']['text']}"))
    if not listed:
        say("There are no bans." if settings.bans.armed else "There are no bans, and bans are not armed.")


@bans.command()
@click.argument("address", type=_one_address)
@duration_option
@with_store
def add(settings: CollectorSettings, store: Store, address: IPv4Address | IPv6Address, duration: float | None) -> None:
    """Ban one of your own addresses. A blackhole cuts it off."""
    by_hand.add_ban(store, settings, address, duration, time.time())
    _see_through(
        store, _PLACE, [ban for ban in store.bans.on_address(str(address), 0) if ban.by_hand and not ban.rule][-1:]
    )


@bans.command()
@click.argument("address", type=_address_or_prefix)
@click.option("--forget", is_flag=True, help="Do not wait for the back ends: you have withdrawn the route yourself.")
@with_store
def remove(settings: CollectorSettings, store: Store, address: str, forget: bool) -> None:
    """Lift the ban and the rules on an address or prefix now. The same attack does not bring them back."""
    now = time.time()
    with store.database.transaction():
        live = [ban for ban in store.bans.live() if ban.address == address]
        if not store.bans.lift(address, now, by_hand=True):
            raise FloodlineError(f"{address} has no ban")
        for ban in live if forget else ():
            store.bans.mark_ended(ban, now)
    _see_through(store, _LIFT, live)


@bans.command()
@click.argument("incident", type=click.IntRange(1, 2**62))
@vector_option
@duration_option
@with_store
def apply(settings: CollectorSettings, store: Store, incident: int, vector: str | None, duration: float | None) -> None:
    """Apply the safe rules that an incident suggests."""
    _see_through(
        store,
        _PLACE,
        by_hand.apply_rules(store, settings, find(store, incident), vector, duration, time.time()),
    )


@bans.command()
@click.argument("incident", type=click.IntRange(1, 2**62))
@vector_option
@with_store
def withdraw(settings: CollectorSettings, store: Store, incident: int, vector: str | None) -> None:
    """Withdraw an incident's rules. That attack then gets no new rule or blackhole, unless by hand."""
    _see_through(store, _LIFT, by_hand.withdraw_rules(store, find(store, incident), vector, time.time()))


@bans.command()
@click.argument("address", type=_one_address, default=_TRIAL_ADDRESS)
@with_store
def trial(settings: CollectorSettings, store: Store, address: IPv4Address | IPv6Address) -> None:
    """Have the running collector call its hook with `ban` and then `unban`, and show what the script printed.

    The script really runs, armed or not, as the collector's user and inside its unit. ADDRESS is 192.0.2.254 unless you
    give another, which may not be one of your own.
    """
    if settings.bans.hook is None:
        raise FloodlineError("no hook is set under [bans]")
    if str(address) != _TRIAL_ADDRESS and any(address in n for n in (*settings.bans.networks, *settings.bans.never)):
        raise FloodlineError(f"{address} is one of your own addresses, which a trial would cut off")
    number, began = store.bans.ask_for_trial(str(address), time.time()), time.monotonic()
    while (outcome := store.bans.trial(number)).report is None:
        waited = time.monotonic() - began
        if waited > TRIAL_PATIENCE and store.bans.cancel_trial(number):
            raise FloodlineError("no collector took the trial: start it, or reload it if the hook is new")
        if waited > TRIAL_PATIENCE + 4 * settings.bans.timeout:
            raise FloodlineError(f"the collector did not finish the trial: see that {address} is not left banned")
        time.sleep(0.1)
    click.echo(outcome.report)
    if not outcome.passed:
        raise FloodlineError("the hook failed its trial")


def _see_through(store: Store, verb: str, asked: Sequence[Ban]) -> None:
    by_hand.record(store, user_name(), verb, asked, time.time())
    deadline, problems = time.monotonic() + _WAIT_FOR_HOOK, []
    for ban in asked:
        while True:
            ban = store.bans.get(ban.id) or ban
            state = ban.state(time.time())
            if state not in ("banning", "unbanning") or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        effect = f"filtered for {ban.rule}" if ban.rule else "banned"
        if state == "banned":
            say(f"{ban.address} is {effect} until {format_time(int(ban.until))}.")
        elif state == "ended" and verb == _PLACE and ban.lifted:
            problems.append(f"the collector refused {ban.subject}: {ban.lifted}. Reload it if its config has changed")
        elif state == "ended":
            say(f"{ban.address} is no longer {effect}.")
        elif ban.fault or ban.problem:
            problems.append(f"{ban.subject} fails, and the collector will go on trying: {ban.fault or ban.problem}")
        else:
            say(f"Stored, but {ban.subject} has not been carried out yet. A running collector will see to it.")
    if problems:
        raise FloodlineError("; ".join(problems))
