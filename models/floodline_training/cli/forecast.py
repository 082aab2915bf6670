"""`floodline-train forecast`."""

import time
from contextlib import closing
from pathlib import Path

import click

from floodline_collector.cli.options import with_settings
from floodline_collector.forecast.days import LEAD_DAYS
from floodline_collector.forecast.history import outlook_services, store_outlooks
from floodline_collector.forecast.wording import describe_skill
from floodline_collector.model.outlook import PassedModel, Skill
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store, open_store
from floodline_common.commands import json_option, print_json, say
from floodline_training.cli.options import FOLDER


@click.command()
@click.option(
    "--data",
    type=FOLDER,
    help="Train on Wang and Zhang's data in this folder, or in its posts/wang2017, in place of the store's own.",
)
@click.option("--experiments", is_flag=True, help="Rerun the paper's experiments on --data, and print Markdown tables.")
@click.option("--seeds", type=click.IntRange(1, 100), default=5, show_default=True, help="Runs of each experiment.")
@json_option
@with_settings
def forecast(settings: CollectorSettings, data: Path | None, experiments: bool, seeds: int, as_json: bool) -> None:
    """Train the forecaster on the store's posts and the attacks marked as real, and put it to the gate.

    A model that passes is kept in the store, where every collector finds it. Failing the gate is a result, not an
    error: the exit status is 0.
    """
    if experiments and (data is None or as_json):
        raise click.UsageError("--experiments needs --data, and prints Markdown rather than JSON")

    # These load torch, which `--help` should not wait for.
    from floodline_training.forecast.authors import read_authors_data, without_confounds
    from floodline_training.forecast.experiments import run_experiments
    from floodline_training.forecast.training import split_store, train

    if data and experiments:
        for table in run_experiments(read_authors_data(data), seeds, say):
            click.echo(table)
        return
    if data:
        verdict, model = train(without_confounds(read_authors_data(data), lead=LEAD_DAYS, real_rarity=True), say)
        if model:
            with closing(open_store(settings.database, create=False)) as store:
                _put_in_use(settings, store, model)
    else:
        with closing(open_store(settings.database, create=False)) as store:
            verdict, model = train([split_store(store, time.time())], say)
            if model is None and (earlier := store.forecasts.model()):
                say(f"Model {earlier.card.version} is withdrawn: the store's latest days no longer support a forecast.")
            _put_in_use(settings, store, model)
    _report(verdict.skill, verdict.failures, model, as_json)


def _put_in_use(settings: CollectorSettings, store: Store, model: PassedModel | None) -> None:
    store.forecasts.set_model(model)
    store_outlooks(store, outlook_services(store, settings), time.time())


def _report(skill: Skill, failures: list[str], model: PassedModel | None, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "passed": model is not None,
                "model": model.card.version if model else None,
                "failures": failures,
                "skill": skill.model_dump(mode="json"),
            }
        )
        return
    click.echo("\n".join(describe_skill(skill)))
    if model:
        click.echo(f"Model {model.card.version} ({model.card.stream}) passed the gate, and is now in the store.")
    else:
        click.echo("\n  - ".join(["The model did not pass the gate, and will not be used:", *failures]))
