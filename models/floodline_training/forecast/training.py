"""Trains a forecaster and puts it to the gate."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from floodline_collector.forecast.history import attack_days, read_days
from floodline_collector.forecast.outlook import probabilities
from floodline_collector.model.outlook import ModelCard, PassedModel, day_number
from floodline_collector.store import Store
from floodline_common.errors import FloodlineError
from floodline_common.text import count_of
from floodline_training.forecast.baselines import CONTROLS, service_rates
from floodline_training.forecast.examples import Split, daily_examples, labels_of, split_by_time
from floodline_training.forecast.export import Calibrated, to_onnx
from floodline_training.forecast.fitting import development_loss, fit
from floodline_training.forecast.gate import Verdict, judge_model
from floodline_training.forecast.network import STREAMS, as_the_product_trains
from floodline_training.forecast.prepared import Prepared, prepare
from floodline_training.forecast.scoring import pooled

# 20 to train on, 8 to calibrate and 12 to judge by.
MIN_ATTACKS = 40
_MIN_DAYS_OF_EACH_KIND = 4
# Fixed, so that nobody can draw again until luck passes the gate.
_SEED = 0
_SCORING_BATCH = 256


def split_store(store: Store, now: float) -> Split:
    today, examples, marked = day_number(now), [], 0
    for service in store.forecasts.services():
        real, unsure = attack_days(store, service, 0, now)
        marked += len(real)
        examples += daily_examples(service, read_days(store, service, 0, today), real, today=today, unsure=unsure)
    attacks = sum(example.attacked for example in examples)
    if attacks < MIN_ATTACKS:
        others = f" ({marked - attacks} more cannot be used)" if marked > attacks else ""
        raise FloodlineError(
            f"too few attacks to learn from: the store has {attacks}{others} and training needs {MIN_ATTACKS}. "
            "An attack counts once for its service and day, if it is marked as real and has 4 weeks of posts before it"
        )
    split = split_by_time(examples)
    for name, part in (("training", split.train), ("calibration", split.development), ("the gate", split.test)):
        attacked = int(labels_of(part).sum())
        if min(attacked, len(part) - attacked) < _MIN_DAYS_OF_EACH_KIND:
            raise FloodlineError(
                f"the attacks are too close together in time: {name} would get {count_of(attacked, 'attack')} and "
                f"{count_of(len(part) - attacked, 'quiet day')}, and needs {_MIN_DAYS_OF_EACH_KIND} of each"
            )
    return split


def train(splits: Sequence[Split], say: Callable[[str], None]) -> tuple[Verdict, PassedModel | None]:
    """The gate judges the exported files, run as the collector runs them. Of several folds, the last one's is kept."""
    forecasts, controls = [], []
    for number, split in enumerate(splits, 1):
        fold = f"Fold {number} of {len(splits)}: " if len(splits) > 1 else ""
        say(f"{fold}{count_of(int(labels_of(split.train).sum()), 'attack')} in {len(split.train):,} days to train on")
        data = prepare(split)
        stream, onnx = _best_model(data, say)
        histories = [example.history for example in split.test]
        for start in range(0, len(histories), _SCORING_BATCH):
            forecasts.append(probabilities(onnx, data.embeddings.vocabulary, histories[start : start + _SCORING_BATCH]))
        controls.append({name: control(data, _SEED) for name, control in CONTROLS.items()})

    held_out = [example for split in splits for example in split.test]
    scores = {name: pooled([fold[name] for fold in controls]) for name in CONTROLS}
    # Several folds are split by service, so they measure the model on services that it has never seen.
    services = None if len(splits) > 1 else tuple(sorted({example.service for example in held_out}))
    if services and len(services) > 1:
        scores["the service's name"] = service_rates(splits[0])
    verdict = judge_model(held_out, np.concatenate(forecasts), scores)
    if verdict.failures:
        return verdict, None
    card = ModelCard(checksum=hashlib.sha256(onnx).hexdigest(), stream=stream, services=services, skill=verdict.skill)
    return verdict, PassedModel(card=card, vocabulary=tuple(data.embeddings.vocabulary), onnx=onnx)


def _best_model(data: Prepared, say: Callable[[str], None]) -> tuple[str, bytes]:
    networks = {}
    for stream in STREAMS:
        say(f"  training the {stream} model")
        networks[stream] = fit(as_the_product_trains(stream), data, _SEED)
    best = min(networks, key=lambda stream: development_loss(networks[stream], data))
    return best, to_onnx(Calibrated(networks[best], data), data.development.take(np.arange(2)))
