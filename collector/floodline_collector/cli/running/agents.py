"""`floodline agents`: invite, list and revoke."""

import time

import click

from floodline_collector.cli.options import with_new_store, with_store
from floodline_collector.settings import CollectorSettings
from floodline_collector.status.agents import agent_notes, agent_state, agent_summary
from floodline_collector.store import Store
from floodline_collector.store.agents import Agent
from floodline_common.commands import DURATION, json_option, print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.text import count_of, printable
from floodline_common.times import DAY, format_duration, format_time
from floodline_proto.addresses import parse_address, split_address


@click.group()
def agents() -> None:
    """Invite, list and revoke agents."""


@agents.command()
@click.argument("name")
@click.option("--valid-for", type=DURATION, default="1h", show_default=True, help="How long the token is good.")
@click.option(
    "--uses",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    default=1,
    help="How many hosts may use it. With more than one, each is named NAME-HOSTNAME.",
)
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Where the agent reaches a collector; may be repeated.  [default: each running collector's]",
)
@with_new_store
def invite(
    settings: CollectorSettings, store: Store, name: str, valid_for: float, uses: int, addresses: tuple[str, ...]
) -> None:
    """Print a token for `floodline-agent enroll`."""
    from floodline_collector.fleet import enrolment
    from floodline_collector.fleet.listening import advertised

    if not 0 < valid_for <= 365 * DAY:
        raise FloodlineError("--valid-for must be more than 0 and at most 1y")
    now = time.time()
    running = [address for collector in enrolment.running_collectors(store, now) for address in collector.addresses]
    known = running or advertised(settings.fleet, split_address(settings.fleet.listen)[1])
    try:
        chosen = [parse_address(address, split_address(known[0])[1]) for address in addresses] or known
    except ValueError as error:
        raise FloodlineError(f"--address: {error}") from None
    chosen = list(dict.fromkeys(chosen))
    token = enrolment.invite(store, settings.state_dir, name, chosen, now, valid_for=valid_for, uses=uses)
    if not running:
        say(f"No collector is running on {store.database.name}; start `floodline serve` before you enrol.")
    if uses == 1 and (present := store.agents.get(name)) and not present.revoked:
        say(f"{name} is already enrolled. The host that uses this token takes its place.")
    say(
        f"This token is good {'once' if uses == 1 else f'{uses:,} times'} until {format_time(int(now + valid_for))},"
        f" at {', '.join(chosen)}. On the host, run `floodline-agent enroll` and paste it."
    )
    click.echo(token)


@agents.command("list")
@json_option
@with_store
def list_agents(settings: CollectorSettings, store: Store, as_json: bool) -> None:
    """Show each agent, and what is wrong with it."""
    now = time.time()
    fleet = store.agents.all(now)
    if as_json:
        print_json({"agents": [agent_summary(agent, now) for agent in fleet]})
        return
    if not fleet:
        say("No agent is enrolled. Invite one with `floodline agents invite NAME`.")
        return
    rows = [("NAME", "STATE", "LAST HEARD", "ADDRESS", "CLOCK", "VERSION", "NOTES"), *(_row(a, now) for a in fleet)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@agents.command()
@click.argument("name")
@with_store
def revoke(settings: CollectorSettings, store: Store, name: str) -> None:
    """Cut off an agent, on every collector, and withdraw unused tokens for its name."""
    now = time.time()
    withdrawn = store.agents.withdraw_invitations(name, now)
    if store.agents.revoke(name, now):
        say(f"Revoked {name}. Its streams close within a second or two.")
    elif not withdrawn:
        raise FloodlineError(f"there is no agent or open invitation named {name!r}; see `floodline agents list`")
    if withdrawn:
        say(f"Withdrew {count_of(withdrawn, 'token')} for {name}.")


def _row(agent: Agent, now: float) -> tuple[str, ...]:
    heard = agent.last_heard
    offset = agent.clock_offset
    clock = f"{format_duration(abs(offset))} {'behind' if offset > 0 else 'ahead'}" if offset else "ok"
    return (
        agent.name,
        agent_state(agent, now),
        "never" if heard is None else f"{format_duration(max(1, now - heard))} ago",
        agent.address or "-",
        "-" if heard is None else clock,
        printable(agent.health.version[:20]) or "-",
        printable("; ".join(agent_notes(agent)))[:300],
    )
