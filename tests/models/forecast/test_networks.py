"""On simulated posts."""

import numpy as np
import pytest

pytest.importorskip("torch", reason="needs torch, from the train extra")

import torch

from floodline_collector.forecast.days import HISTORY_DAYS, NO_POSTS, digest
from floodline_collector.forecast.inputs import encode
from floodline_collector.forecast.outlook import probabilities
from floodline_training.forecast.examples import split_by_time, with_shuffled_labels
from floodline_training.forecast.export import Calibrated, to_onnx
from floodline_training.forecast.fitting import fit, predict
from floodline_training.forecast.network import STREAMS, as_the_product_trains
from floodline_training.forecast.prepared import prepare
from floodline_training.forecast.scoring import Judge, interval
from floodline_training.forecast.simulated import simulated_examples


@pytest.fixture(scope="module")
def examples():
    return simulated_examples(range(18_000, 19_200), seed=1)


@pytest.fixture(scope="module")
def planted(examples):
    return prepare(split_by_time(examples))


@pytest.fixture(scope="module")
def shuffled(examples):
    return prepare(split_by_time(with_shuffled_labels(examples, seed=1)))


@pytest.fixture(scope="module", params=STREAMS)
def network(request, planted):
    return fit(as_the_product_trains(request.param), planted, seed=0)


def test_a_planted_rise_in_hostility_is_learnt(network, planted):
    judge = Judge(planted.split.test)
    assert judge.areas(predict(network, planted.test))[0] > 4 * judge.chance()[0]


@pytest.mark.parametrize("stream", STREAMS)
def test_nothing_is_learnt_from_shuffled_labels(stream, shuffled):
    judge = Judge(shuffled.split.test)
    areas = judge.areas(predict(fit(as_the_product_trains(stream), shuffled, seed=0), shuffled.test))
    assert interval(areas - judge.chance())[0] <= 0


def test_onnx_agrees_with_torch_on_shapes_that_the_export_never_saw(network, planted):
    model, vocabulary = Calibrated(network, planted), planted.embeddings.vocabulary
    onnx = to_onnx(model, planted.development.take(np.arange(2)))
    busy = (digest(["unheard of and awful " * 20] * 100),) * HISTORY_DAYS
    wordless = (NO_POSTS,) * (HISTORY_DAYS - 1) + (digest(["123"]),)
    histories = [busy, wordless, (NO_POSTS,) * HISTORY_DAYS, *(one.history for one in planted.split.test[:60])]

    with torch.no_grad():
        expected = model(*map(torch.from_numpy, encode(histories, vocabulary))).numpy()
    assert np.ptp(expected) > 0.1
    assert probabilities(onnx, vocabulary, histories) == pytest.approx(expected, abs=1e-5)
    alone = [probabilities(onnx, vocabulary, [history])[0] for history in histories[:5]]
    assert alone == pytest.approx(expected[:5], abs=1e-5)
