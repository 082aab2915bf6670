"""`floodline check`."""

from pathlib import Path

import click

from floodline_collector.cli.options import config_option, db_option
from floodline_collector.health.checks import run_checks
from floodline_collector.settings import config_file, read_settings
from floodline_common.checks import settings_option, show_and_exit
from floodline_common.commands import json_option
from floodline_common.settings_shown import print_settings


@click.command()
@config_option
@db_option
@settings_option
@json_option
def check(config: Path | None, db: str | None, show_settings: bool, as_json: bool) -> None:
    """Test the config, the store, SQLite's version, the alert destinations and the ban hook.

    It sends no alert, runs no hook and changes nothing, so it is safe beside a running collector. The exit status is 1
    if a check failed; warnings leave it 0.
    """
    settings = read_settings(config, db)
    if show_settings:
        print_settings(settings, as_json)
    else:
        show_and_exit(run_checks(settings, config_file(config)), as_json)
