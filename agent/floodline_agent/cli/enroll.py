"""`floodline-agent enroll`."""

import sys
from pathlib import Path

import click

from floodline_agent.cli.options import config_option, state_dir_option
from floodline_common.commands import say

_MAX_INPUT = 64 * 1024


@click.command()
@click.argument("token", required=False, envvar="FLOODLINE_TOKEN")
@click.option("--host", metavar="NAME", help="With a token for many hosts: this one's name.  [default: the host name]")
@config_option
@state_dir_option
def enroll(token: str | None, host: str | None, config: Path | None, state_dir: Path | None) -> None:
    """Join a collector with a token from `floodline agents invite`.

    To keep the token out of the process list, leave it out or give `-`: it is then read from standard input.
    It is also taken from FLOODLINE_TOKEN.
    """
    from floodline_agent.settings import load_agent_settings
    from floodline_agent.uplink.enrolment import enrol

    settings = load_agent_settings(config)
    state_dir = state_dir or settings.state_dir
    if token is None or token == "-":
        if sys.stdin.isatty():
            token = str(click.prompt("Token", hide_input=True, err=True))
        else:
            token = sys.stdin.buffer.read(_MAX_INPUT).decode("utf-8-sig", errors="replace")
    identity = enrol(token, state_dir, collectors=settings.uplink.collectors, host=host)
    say(f"Enrolled as {identity.name} with {', '.join(identity.collectors)}. The key is in {state_dir}.")
    say("A running agent connects within seconds.")
