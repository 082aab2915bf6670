"""The paper's baselines, and two controls that read no text. Each scores a split's held-out examples."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import LinearSVC

from floodline_collector.forecast.days import day_text
from floodline_collector.forecast.inputs import Inputs
from floodline_training.forecast.embeddings import valences
from floodline_training.forecast.examples import Example, Scores, Split, labels_of, undersample
from floodline_training.forecast.prepared import Prepared

Method = Callable[[Prepared, int], Scores]
"""Takes the data and a seed."""


def _words(example: Example) -> list[int]:
    return [code for day in example.history for words in day.sample for code in words]


def _random(data: Prepared, seed: int) -> Scores:
    return np.random.default_rng([seed, len(data.split.test)]).random(len(data.split.test))


def _negative_words(data: Prepared, seed: int) -> Scores:
    negative = {code for code, valence in valences().items() if valence < 0}
    return np.array([sum(code in negative for code in _words(example)) for example in data.split.test], np.float64)


def _svm(train: Any, test: Any, data: Prepared, seed: int) -> Scores:
    rows = undersample(data.split.train, 1, seed)
    svm = LinearSVC(random_state=seed).fit(train[rows], labels_of(data.split.train)[rows])
    return np.asarray(svm.decision_function(test))


def _svm_on_words(data: Prepared, seed: int) -> Scores:
    def bags(examples: Sequence[Example]) -> Any:
        return normalize(FeatureHasher(2**18).transform(Counter(map(str, set(_words(one)))) for one in examples))

    return _svm(bags(data.split.train), bags(data.split.test), data, seed)


def _svm_on_embeddings(data: Prepared, seed: int, *, sentiment: bool) -> Scores:
    table = data.embeddings.table(common=True, sentiment=sentiment)

    def mean_vectors(inputs: Inputs) -> Scores:
        sums = table[inputs.posts].sum(axis=1)[inputs.days].sum(axis=1)[inputs.histories].sum(axis=1)
        counts = (inputs.posts > 0).sum(axis=1)[inputs.days].sum(axis=1)[inputs.histories].sum(axis=1)
        return np.asarray(sums / np.maximum(counts, 1)[:, None])

    train = mean_vectors(data.train)
    scaler = StandardScaler().fit(train)
    return _svm(scaler.transform(train), scaler.transform(mean_vectors(data.test)), data, seed)


def _date(example: Example) -> list[float]:
    day = date.fromisoformat(day_text(example.day))
    return [example.day, day.month, day.day, *(day.weekday() == weekday for weekday in range(7))]


def _post_counts(example: Example) -> list[float]:
    counts = [day.posts for day in example.history]
    return [float(np.log1p(sum(counts[-days:]))) for days in (1, 2, 3, 7, 14, len(counts))]


def _control(features: Callable[[Example], list[float]], data: Prepared, seed: int) -> Scores:
    """The better of a linear model and a forest: a control that is easy to beat proves nothing."""
    split = data.split
    train, development, test = (
        [features(one) for one in part] for part in (split.train, split.development, split.test)
    )
    candidates = [
        make_pipeline(StandardScaler(), LogisticRegression()).fit(train, labels_of(split.train)),
        RandomForestClassifier(50, min_samples_leaf=3, random_state=seed).fit(train, labels_of(split.train)),
    ]
    labels = labels_of(split.development)
    best = max(candidates, key=lambda model: average_precision_score(labels, model.predict_proba(development)[:, 1]))
    return np.asarray(best.predict_proba(test)[:, 1])


def service_rates(split: Split) -> Scores:
    """A control for a store with several services: words give the service away, and some are attacked more often."""
    days = Counter(example.service for example in split.train)
    attacks = Counter(example.service for example in split.train if example.attacked)
    return np.array([attacks[example.service] / max(1, days[example.service]) for example in split.test])


BASELINES: dict[str, Method] = {
    "random": _random,
    "count of negative words": _negative_words,
    "SVM, bag of words": _svm_on_words,
    "SVM, common embedding": partial(_svm_on_embeddings, sentiment=False),
    "SVM, both embeddings": partial(_svm_on_embeddings, sentiment=True),
}
CONTROLS: dict[str, Method] = {
    "the date": partial(_control, _date),
    "the number of posts": partial(_control, _post_counts),
}
