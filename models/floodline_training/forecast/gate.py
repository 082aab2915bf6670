"""The gate: has a model earned the right to show an admin a number?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import poisson

from floodline_collector.forecast.days import day_text
from floodline_collector.model.outlook import Skill
from floodline_training.forecast.examples import Example, Scores, labels_of, weights_of
from floodline_training.forecast.scoring import Judge, interval

# A day whose probability is this many times the usual is one that an admin would act on.
_RAISED = 3
_CALIBRATION_CONFIDENCE = 0.99


@dataclass(frozen=True)
class Verdict:
    skill: Skill
    # Empty if the model passed.
    failures: list[str]


def judge_model(held_out: Sequence[Example], probabilities: Scores, controls: Mapping[str, Scores]) -> Verdict:
    judge, labels, weights = Judge(held_out), labels_of(held_out), weights_of(held_out)
    areas = judge.areas(probabilities)
    rivals = {name: judge.areas(scores) for name, scores in controls.items()}
    usual = float(np.average(labels, weights=weights))
    brier = float(np.average((probabilities - labels) ** 2, weights=weights))
    skill = Skill(
        first_day=day_text(min(example.day for example in held_out)),
        last_day=day_text(max(example.day for example in held_out)),
        days=len(held_out),
        attacks=int(labels.sum()),
        usual_probability=usual,
        area=areas[0],
        area_interval=interval(areas),
        controls={name: rival[0] for name, rival in rivals.items()},
        expected_attacks=probabilities @ weights,
        brier_skill=1 - brier / (usual * (1 - usual)),
    )

    failures = [
        f"it does not clearly beat {name} (area {areas[0]:.3g} against {rival[0]:.3g})"
        for name, rival in {"chance": judge.chance(), **rivals}.items()
        if interval(areas - rival)[0] <= 0
    ]
    if skill.brier_skill <= 0:
        failures.append("its probabilities are no better than giving the usual rate every day")
    raised = probabilities >= min(_RAISED * usual, 0.5)
    for name, days in (("days of raised risk", raised), ("ordinary days", ~raised)):
        expected, seen = probabilities[days] @ weights[days], labels[days].sum()
        fewest, most = poisson.interval(_CALIBRATION_CONFIDENCE, max(expected, 1e-9))
        if not fewest <= seen <= most:
            failures.append(f"it is not calibrated: on {name} it expected {expected:.1f} attacks, and {seen} came")
    return Verdict(skill, failures)
