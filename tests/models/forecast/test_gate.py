from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from floodline_training.forecast.examples import Example, labels_of, weights_of
from floodline_training.forecast.gate import judge_model
from floodline_training.forecast.scoring import Judge

RANDOM = np.random.default_rng(0)
TRUTH = np.where(RANDOM.random(1400) < 0.08, 0.5, 0.01)
DAYS = [Example("shop", day, (), bool(RANDOM.random() < TRUTH[day]), str(day // 7)) for day in range(len(TRUTH))]
BLIND = {"the date": RANDOM.random(len(DAYS))}


def test_the_area_is_scikit_learns_average_precision_with_ties_and_weights():
    days = [replace(day, weight=1 + day.day % 3) for day in DAYS]
    scores = np.round(TRUTH + BLIND["the date"], 1)
    expected = average_precision_score(labels_of(days), scores, sample_weight=weights_of(days))
    assert Judge(days).areas(scores)[0] == pytest.approx(expected)


def test_the_true_probabilities_pass():
    verdict = judge_model(DAYS, TRUTH, BLIND)
    assert verdict.failures == []
    assert verdict.skill.area_interval[0] < verdict.skill.area < verdict.skill.area_interval[1]


@pytest.mark.parametrize(
    ("probabilities", "controls", "failure"),
    [
        (TRUTH, {"the number of posts": TRUTH}, "does not clearly beat the number of posts"),
        (np.full(len(DAYS), TRUTH.mean()), BLIND, "does not clearly beat chance"),
        (np.where(TRUTH > 0.1, 0.95, 0.16), BLIND, "not calibrated"),
        (TRUTH / 3, BLIND, "not calibrated"),
    ],
    ids=["a control knows as much", "no skill", "as if half of all days had an attack", "too low"],
)
def test_the_gate_refuses(probabilities, controls, failure):
    assert failure in " ".join(judge_model(DAYS, probabilities, controls).failures)


def test_calibration_is_held_to_the_real_rarity_and_not_the_samples():
    rarer = [day if day.attacked else replace(day, weight=20) for day in DAYS]
    assert "not calibrated" in " ".join(judge_model(rarer, TRUTH, BLIND).failures)
