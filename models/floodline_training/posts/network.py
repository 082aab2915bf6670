"""Trains the report filter: two convolutions over fixed word-piece vectors, pooled over the whole post."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from floodline_collector.social.detect.classifier import word_pieces
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.imports.labelled import Example
from floodline_common.inputs import Progress, no_progress
from floodline_training.posts.embeddings import Embeddings

WIDTH = 64
_CHANNELS = 112
_BATCH = 128
_PADDING = -1
# The vectors stay fixed and are blurred in training, so that a synonym or a translation never seen still scores.
_BLUR = 0.4
_PIECE_DROPOUT = 0.02
_WITH_BABBLE, _ONLY_BABBLE = 0.15, 0.1
_TARGETS = {Kind.OTHER: (0.01, 0.01), Kind.UNCLEAR: (0.35, 0.1), Kind.TROUBLE: (0.99, 0.01), Kind.OUTAGE: (0.99, 0.99)}


class Network(nn.Module):
    def __init__(self, embeddings: Embeddings) -> None:
        super().__init__()
        self.tokenizer = embeddings.tokenizer
        self.vectors = torch.tensor(embeddings.vectors)
        self.narrow = nn.Linear(self.vectors.shape[1], WIDTH, bias=False)
        self.near = nn.Conv1d(WIDTH, _CHANNELS, 3, padding=1)
        self.far = nn.Conv1d(_CHANNELS, _CHANNELS, 3, padding=2, dilation=2)
        self.weigh = nn.Linear(2 * _CHANNELS, WIDTH)
        self.verdict = nn.Linear(WIDTH, 2)

    def forward(self, pieces: Tensor) -> Tensor:
        present = (pieces != _PADDING)[:, None].float()
        vectors = self.vectors[pieces]
        if self.training:
            kept = torch.rand(pieces.shape) > _PIECE_DROPOUT
            vectors = (vectors + _BLUR * torch.randn_like(vectors)) * kept[..., None]
        hidden = self.near(self.narrow(vectors).transpose(1, 2) * present).relu() * present
        hidden = (hidden + self.far(hidden)).relu() * present
        # The mean says what the post is about, so that "down" among share prices can be overruled.
        summary = torch.cat([hidden.amax(2), hidden.sum(2) / present.sum(2)], dim=1)
        logits: Tensor = self.verdict(self.weigh(nn.functional.dropout(summary, 0.2, self.training)).relu())
        return logits

    def scores(self, texts: Sequence[str]) -> list[list[float]]:
        with torch.no_grad():
            logits: Tensor = self.eval()(_padded([word_pieces(self.tokenizer, text) for text in texts]))
        return logits.sigmoid().tolist()


def fit(
    network: Network, examples: Sequence[Example], epochs: int, rate: float, progress: Progress = no_progress
) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    chance = np.random.default_rng(0)
    pieces = [word_pieces(network.tokenizer, example.text) for example in examples]
    # Most of the vocabulary is in no example. Random pieces, alone and beside examples, teach that it means nothing.
    for row in chance.choice(len(pieces), round(_WITH_BABBLE * len(pieces)), replace=False):
        babble = _babble(network, chance, 10)
        pieces[row] = pieces[row] + babble if chance.random() < 0.5 else babble + pieces[row]
    pieces += [_babble(network, chance, 40) for _ in range(round(_ONLY_BABBLE * len(pieces)))]
    examples = [*examples, *[Example("", Kind.OTHER, "")] * (len(pieces) - len(examples))]
    lengths = np.array([len(post) for post in pieces])
    targets = torch.tensor([_TARGETS[example.kind] for example in examples])
    # A plain yes does not say whether the post tells of an outage in so many words.
    known = torch.tensor([[True, example.graded or example.kind == Kind.OTHER] for example in examples]).float()
    batches = len(examples) // _BATCH + 1
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=epochs * batches)
    network.train()
    for epoch in range(epochs):
        # Posts of about the same length share a batch, which saves most of the padding.
        groups = np.array_split(np.argsort(lengths * chance.uniform(0.7, 1.3, len(lengths))), batches)
        for step, group in enumerate(chance.permutation(batches), 1):
            rows = groups[group].tolist()
            logits = network(_padded([pieces[row] for row in rows]))
            loss = nn.functional.binary_cross_entropy_with_logits(logits, targets[rows], known[rows])
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
            progress((epoch + step / batches) / epochs)


def _babble(network: Network, chance: np.random.Generator, longest: int) -> list[int]:
    """The vocabulary begins with the commonest pieces, which are drawn most."""
    return [int(len(network.vectors) * share**3) for share in chance.random(chance.integers(1, longest))]


def _padded(posts: Sequence[list[int]]) -> Tensor:
    longest = max(map(len, posts))
    return torch.tensor([post + [_PADDING] * (longest - len(post)) for post in posts])
