"""What the report filter is trained on."""

import random
from collections.abc import Collection, Sequence
from pathlib import Path

import torch

from floodline_collector.social.imports.labelled import Example
from floodline_common.inputs import Progress, no_progress
from floodline_training.posts.catalogue import catalogue
from floodline_training.posts.embeddings import pretrained_embeddings
from floodline_training.posts.export import shipped_network
from floodline_training.posts.labels import LABELLED_STREAMS, public_examples
from floodline_training.posts.network import Network, fit

# An admin's labels are mixed with this much of the catalogue, so that the filter forgets no language.
_REHEARSED = 3000
_OWN_AT_LEAST = 1000


def training_examples(data: Path, without: Collection[str] = ()) -> list[Example]:
    """The catalogue and the public streams, but for the languages and streams in `without`."""
    examples = catalogue()
    for stream in LABELLED_STREAMS:
        # Real posts that were read are few, and count three times.
        examples += public_examples(data, stream) + public_examples(data, stream, background=False) * 2
    return [example for example in examples if example.source not in without]


def train_anew(data: Path, source: str, without: Collection[str] = (), progress: Progress = no_progress) -> Network:
    examples = training_examples(data, without)
    embeddings = pretrained_embeddings(source, [example.text for example in catalogue()])
    torch.manual_seed(0)
    network = Network(embeddings)
    fit(network, examples, epochs=6, rate=4e-3, progress=progress)
    return network


def adapt(own: Sequence[Example], progress: Progress = no_progress) -> Network:
    """The shipped filter, trained further on an admin's labels."""
    network = shipped_network()
    examples = [*own] * max(1, _OWN_AT_LEAST // len(own)) + random.Random(0).sample(catalogue(), _REHEARSED)
    fit(network, examples, epochs=3, rate=1.5e-3, progress=progress)
    return network
