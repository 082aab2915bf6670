"""What the parts of the evaluation share."""

import re
from collections.abc import Sequence
from pathlib import Path

from floodline_collector.social.detect.classifier import MODEL_NAME, ComplaintFilter
from floodline_collector.social.detect.history import Kind
from floodline_common.commands import say
from floodline_training.posts.export import export
from floodline_training.posts.training import train_anew

# One filter is trained without each of these. German and Indonesian are left out to test languages never seen.
FOLDS = (("telegram", "apple"), ("m1", "free", "de", "id"))
KEYWORDS = re.compile(
    r"\b(down|outage|offline|panne|no (internet|service|connection)|(not|n.t) (work|load|connect)\w*"
    r"|(can.?t|cannot|unable to) (log|sign|connect|access)\w*)\b",
    re.IGNORECASE,
)


class RememberingFilter(ComplaintFilter):
    """Scores each text once, however often a stream is replayed."""

    def __init__(self, models: Path | None) -> None:
        super().__init__(models)
        self._known: dict[str, Kind] = {}

    def kinds(self, texts: Sequence[str]) -> list[Kind]:
        new = [text for text in texts if text not in self._known]
        self._known.update(zip(new, super().kinds(new), strict=True))
        return [self._known[text] for text in texts]


class Filters:
    """For each stream, a filter that was not trained on it. Those in `work` are reused."""

    def __init__(self, data: Path, work: Path, source: str) -> None:
        self._without: dict[str, RememberingFilter] = {}
        for fold in FOLDS:
            folder = work / f"without-{'-'.join(fold)}"
            if not (folder / MODEL_NAME).exists():
                say(f"training a filter without {', '.join(fold)}")
                export(train_anew(data, source, fold), folder)
            self._without |= dict.fromkeys(fold, RememberingFilter(folder))
        self._shipped = RememberingFilter(None)

    def new_to(self, stream: str) -> RememberingFilter:
        return self._without.get(stream, self._shipped)


def precision_and_recall(chosen: Sequence[bool], truth: Sequence[bool]) -> str:
    hits = sum(one and other for one, other in zip(chosen, truth, strict=True))
    return f"{hits / max(1, sum(chosen)):.2f} / {hits / max(1, sum(truth)):.2f}"
