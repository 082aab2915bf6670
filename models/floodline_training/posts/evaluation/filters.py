"""The paper's tree against stronger filters, each on a service or language that it was not trained on."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline, make_union

from floodline_collector.social.detect.history import Kind
from floodline_collector.social.detect.phrasing import plain_wording
from floodline_collector.social.imports.labelled import Example
from floodline_collector.social.topics.ranking import fit_tree
from floodline_training.posts.catalogue import catalogue
from floodline_training.posts.evaluation.report import FOLDS, KEYWORDS, Filters, precision_and_recall
from floodline_training.posts.labels import public_examples
from floodline_training.posts.training import training_examples
from floodline_training.tables import table

Scorer = Callable[[Sequence[str]], list[float]]

_STREAMS = ("m1", "telegram", "free")
_LANGUAGES = ("de", "id")


def _clear(examples: Sequence[Example]) -> tuple[list[str], list[bool]]:
    clear = [example for example in examples if example.kind != Kind.UNCLEAR]
    return [example.text for example in clear], [example.kind >= Kind.TROUBLE for example in clear]


def _fit_regression(texts: Sequence[str], reports: Sequence[bool]) -> Scorer:
    shared = {"preprocessor": plain_wording, "binary": True, "alternate_sign": False, "n_features": 2**18}
    words = HashingVectorizer(ngram_range=(1, 3), token_pattern=r"\w+|\?", **shared)
    letters = HashingVectorizer(ngram_range=(3, 4), analyzer="char_wb", **shared)
    regression = LogisticRegression(C=3, solver="liblinear", dual=True, random_state=0)
    model = make_pipeline(make_union(words, letters), regression).fit(texts, reports)
    return lambda new: [float(row[1]) for row in model.predict_proba(new)]


def compare_filters(data: Path, filters: Filters) -> tuple[str, dict[str, Scorer]]:
    """The table, and for each stream the tree that never saw it."""
    tests = {stream: _clear(public_examples(data, stream)) for stream in _STREAMS}
    tests |= {name: _clear([one for one in catalogue() if one.source == name]) for name in _LANGUAGES}
    trees: dict[str, Scorer] = {}
    regressions: dict[str, Scorer] = {}
    for fold in FOLDS:
        training = _clear(training_examples(data, fold))
        trees |= dict.fromkeys(fold, fit_tree(*training))
        regressions |= dict.fromkeys(fold, _fit_regression(*training))
    rows = []
    for name, (texts, truth) in tests.items():
        network = filters.new_to(name)
        scored = (
            ([float(bool(KEYWORDS.search(text))) for text in texts], 0.5),
            (trees[name](texts), 0.5),
            (regressions[name](texts), 0.5),
            (network.scores(texts)[:, 0].tolist(), network.manifest.threshold),
        )
        cells = (
            f"{precision_and_recall([score > threshold for score in scores], truth)}"
            f" / {average_precision_score(truth, scores):.2f}"
            for scores, threshold in scored
        )
        rows.append([f"{name} ({sum(truth)} of {len(truth)})", *cells])
    header = ("held out (reports)", "keywords", "CART tree", "logistic regression", "convolutional network")
    return table(header, rows), trees
