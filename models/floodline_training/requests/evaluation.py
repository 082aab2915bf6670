"""Judges each site by a forest that has seen neither that site nor some kinds of flood."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from floodline_agent.requests.columns import Requests
from floodline_agent.requests.flood.features import Forest
from floodline_agent.requests.flood.names import matching
from floodline_agent.requests.flood.verdict import Scorer
from floodline_agent.uplink.outcomes import Outcomes
from floodline_common.inputs import Progress, no_progress
from floodline_training.requests import crowds, floods
from floodline_training.requests.examples import Examples, judged
from floodline_training.requests.stage import Log, Stage
from floodline_training.requests.training import train

WITHIN = 5
_SECONDS = 8
# Seconds of the log before a scene. On a quiet site, the shorter ones often hold no request at all.
_HISTORIES = (30, 300, 1800, 21_600)
# Few kinds are left out for each site, so they are tried more often.
_IF_UNSEEN = 6


def evaluate(
    logs: Sequence[Log], examples: Examples, trials: int, seed: int, progress: Progress = no_progress
) -> Iterator[str]:
    """Lines of a report. Each site has `trials` of each kind of flood and crowd, drawn apart from the training's."""
    chance = np.random.default_rng([seed, 2])
    sites, kinds = sorted({log.site for log in logs}), list(floods.KINDS)
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for number, site in enumerate(sites):
        unseen = kinds[number :: len(sites)]
        with tempfile.TemporaryDirectory() as folder:
            train(examples, Path(folder), without=[site, *unseen])
            score, own = Forest(Path(folder)).score, [log for log in logs if log.site == site]
            yield from (_real(log, score) for log in own)
            for kind in (*kinds, *crowds.KINDS):
                for trial in range(trials * (_IF_UNSEEN if kind in unseen else 1)):
                    stage = Stage(own[trial % len(own)], chance, chance.choice(_HISTORIES), _SECONDS)
                    if kind in crowds.KINDS:
                        outcomes[f"surge, {kind}"][_crowd(stage, kind, score)] += 1
                    else:
                        outcome = _flood(stage, kind, score)
                        group = "left out of training" if kind in unseen else "trained on"
                        for row in (kind, "all", f"after {stage.history:6,} s of the log"):
                            outcomes[f"flood, {group}, {row}"][outcome] += 1
        progress((number + 1) / len(sites))
    for name, counts in sorted(outcomes.items()):
        yield f"simulated {name}: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def _real(log: Log, score: Scorer) -> str:
    conditions, outcomes = judged(log.requests, score), Outcomes()
    flooded = sum(bool(one.requests.floods) for one in conditions)
    harmed = sum(bool(told and told.lasting) for told in map(outcomes.add, (one for one in conditions if one.tried)))
    return f"{log.name}: {flooded} seconds called a flood, {harmed} of lasting harm"


def _crowd(stage: Stage, kind: str, score: Scorer) -> str:
    laid = crowds.KINDS[kind](stage)
    conditions = judged(Requests.join([stage.background, laid]), score)
    return "called a flood" if any(one.requests.floods for one in conditions) else "quiet"


def _flood(stage: Stage, kind: str, score: Scorer) -> str:
    least = max(100, 10 * stage.usual_rate)
    laid, paths = floods.flood(stage, kind, stage.between(least, 10 * least))
    found = [one for one in judged(Requests.join([stage.background, laid]), score) if one.requests.floods]
    if not found or not 0 <= found[0].end - stage.start <= WITHIN:
        return "late" if found else "missed"
    # As the collector does, it goes by the fullest description.
    fingerprint = max((one.requests.floods[0].fingerprint for one in found), key=lambda one: one.requests)
    # Many rare pages are named by their folder.
    named = fingerprint.paths[0].name if fingerprint.paths else ""
    if named not in paths and not (len(paths) > 10 and matching(np.array(paths, object), [named]).any()):
        return "with a wrong path"
    bots = set(laid.field("client"))
    listed = [
        *(one.name for one in fingerprint.clients),
        *(one for match in fingerprint.matches for one in match.clients),
    ]
    return "right" if listed and bots.issuperset(listed) else "with a wrong client"
