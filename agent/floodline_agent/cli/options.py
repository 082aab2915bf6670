"""Options that the agent's commands share."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="The agent's TOML file.  [default: /etc/floodline/agent.toml, if it exists]",
)
state_dir_option = click.option(
    "--state-dir",
    type=click.Path(path_type=Path),
    help="The folder for the key and the spool, in place of the config's.",
)
