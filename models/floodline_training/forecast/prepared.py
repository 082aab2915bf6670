"""A split, with what every model trained on it shares."""

from dataclasses import dataclass

from floodline_collector.forecast.inputs import Inputs, encode
from floodline_training.forecast.embeddings import Embeddings, fit_embeddings
from floodline_training.forecast.examples import Split


@dataclass(frozen=True)
class Prepared:
    split: Split
    embeddings: Embeddings
    train: Inputs
    development: Inputs
    test: Inputs


def prepare(split: Split) -> Prepared:
    embeddings = fit_embeddings(split.corpus)
    parts = (split.train, split.development, split.test)
    train, development, test = (encode([one.history for one in part], embeddings.vocabulary) for part in parts)
    return Prepared(split, embeddings, train, development, test)
