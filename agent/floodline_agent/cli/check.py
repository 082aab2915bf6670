"""`floodline-agent check`."""

from dataclasses import replace
from pathlib import Path

import click

from floodline_agent.cli.options import config_option, state_dir_option
from floodline_common.checks import settings_option, show_and_exit
from floodline_common.commands import json_option


@click.command()
@config_option
@state_dir_option
@settings_option
@json_option
def check(config: Path | None, state_dir: Path | None, show_settings: bool, as_json: bool) -> None:
    """Test the config, capture rights, offloads, log access, models, the clock and the link to the collector.

    It is safe beside a running agent. The exit status is 1 if a check failed; warnings leave it 0.
    """
    from floodline_agent.checks import run_checks
    from floodline_agent.settings import load_agent_settings
    from floodline_common.settings_shown import print_settings

    settings = load_agent_settings(config)
    settings = replace(settings, state_dir=state_dir or settings.state_dir)
    if show_settings:
        print_settings(settings, as_json)
    else:
        show_and_exit(run_checks(settings), as_json)
