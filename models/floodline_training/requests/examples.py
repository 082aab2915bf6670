"""The windows that the witness itself would judge, from real logs and from scenes laid over them."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.offline import read_requests
from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests
from floodline_agent.requests.flood.features import features_of
from floodline_agent.requests.flood.surge import Surge
from floodline_agent.requests.flood.verdict import Scorer, neutral_score
from floodline_agent.requests.witness import RequestWitness
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Progress, no_progress
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_training.requests import crowds, floods
from floodline_training.requests.stage import SIMULATED, Log, Stage, logged_otherwise

REAL = "real"
_SECONDS = 5
_HISTORIES = (0, 0, 5, 20, 60, 60, 200, 600)
_FEWEST_LINES = 1000
# Too little to convict on in a scene's few seconds, and too much for the surge to be learnt as the usual.
_UNDECIDED = 0.01


@dataclass
class Examples:
    features: list[NDArray[np.float32]] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)
    # REAL, or a kind of flood or crowd.
    kinds: list[str] = field(default_factory=list)

    def add(self, surge: Surge, site: str, kind: str) -> None:
        self.features.append(features_of(surge))
        self.sites.append(site)
        self.kinds.append(kind)


def load_logs(folder: Path) -> list[Log]:
    """Each file is a site, unless a manifest.tsv gives several the same `repo`."""
    manifest, sites = folder / "manifest.tsv", {}
    if manifest.exists():
        rows = csv.DictReader(manifest.read_text().splitlines(), delimiter="\t")
        sites = {row.get("file"): row.get("repo") for row in rows}
    logs = []
    for path in sorted(path for path in folder.iterdir() if path.is_file() and path != manifest):
        blocks = list(read_requests(InputTally(path, "logs"), LogSettings()))
        if sum(map(len, blocks)) < _FEWEST_LINES:
            raise FloodlineError(f"{path}: an access log to learn from needs at least {_FEWEST_LINES:,} requests")
        logs.append(Log(path.name, sites.get(path.name) or path.name, Requests.join(blocks).in_order()))
    if not logs:
        raise FloodlineError(f"{folder}: there is no access log in it")
    return logs


def judged(requests: Requests, score: Scorer) -> list[Condition]:
    witness = RequestWitness(score, Proxies())
    witness.add(requests)
    return witness.judge()


def gather(logs: Sequence[Log], scenes: int, seed: int, progress: Progress = no_progress) -> Examples:
    examples, chance = Examples(), np.random.default_rng(seed)
    for log in logs:
        for requests in (log.requests, logged_otherwise(log.requests, chance)):
            judged(requests, _recorder(examples, log.site, REAL))
    for number, (log, kind) in enumerate(_turns(logs, scenes, chance)):
        stage = Stage(log, chance, chance.choice(_HISTORIES), _SECONDS, speed=chance.choice((1, 1, 1, 4, 10)))
        laid = crowds.KINDS[kind](stage) if kind in crowds.KINDS else _training_flood(stage, kind)
        requests = Requests.join([stage.background, laid]) if stage.history else laid
        judged(logged_otherwise(requests, chance), _recorder(examples, log.site, kind))
        progress(number / scenes)
    return examples


def _turns(logs: Sequence[Log], scenes: int, chance: np.random.Generator) -> Iterator[tuple[Log, str]]:
    kinds = [*floods.KINDS, *(kind for kind in crowds.KINDS if kind not in crowds.UNTAUGHT), "whole pages"]
    for number in range(scenes):
        yield logs[int(chance.integers(len(logs)))], kinds[number % len(kinds)]


def _training_flood(stage: Stage, kind: str) -> Requests:
    """A small flood is one only if many send it, and one that asks for ever new pages only if it is no crawl."""
    least = max(70, 4 * stage.usual_rate)
    if kind in ("cache-busting", "botnet", "search", "login") and stage.sometimes(0.4):
        small = floods.flood(stage, kind, stage.between(25, 70)).requests
        if len(set(small.field("client"))) >= 10:
            return small
    return floods.flood(stage, kind, stage.between(least, max(least, 2500 if stage.sometimes(0.2) else 400))).requests


def _recorder(examples: Examples, site: str, kind: str) -> Scorer:
    def score(surge: Surge) -> float:
        is_laid = (surge.rows.size == SIMULATED).mean() > 0.5
        if is_laid or kind == REAL:
            examples.add(surge, site, kind)
        return neutral_score(surge) + _UNDECIDED if is_laid else 0

    return score
