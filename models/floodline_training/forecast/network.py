"""The networks of Wang and Zhang (IJCAI 2017): words to posts to days to a stream."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from floodline_collector.forecast.days import HISTORY_DAYS
from floodline_training.forecast.embeddings import Embeddings

_WIDTH = 16
_WEEK = 7
_WEEKS_IN_MONTH = 4


def _lstm() -> nn.LSTM:
    return nn.LSTM(_WIDTH, _WIDTH, batch_first=True)


def _every(step: int, states: Tensor) -> Tensor:
    """Every `step`th state, counted back from the newest so that it is always among them."""
    return states[:, (int(states.shape[1]) - 1) % step :: step]


class Vanilla(nn.Module):
    size = _WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.days = _lstm()

    def forward(self, days: Tensor) -> Tensor:
        states: Tensor = self.days(days)[0]
        return states[:, -1]


class ShortAndLongTerm(nn.Module):
    size = 3 * _WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.short, self.long = Vanilla(), Vanilla()

    def forward(self, days: Tensor) -> Tensor:
        return torch.cat([days[:, -1], self.short(days[:, -_WEEK:]), self.long(days)], dim=1)


class Hierarchical(nn.Module):
    size = 3 * _WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.days, self.weeks, self.months = _lstm(), _lstm(), _lstm()

    def forward(self, days: Tensor) -> Tensor:
        daily = self.days(days)[0]
        weekly = self.weeks(_every(_WEEK, daily))[0]
        monthly = self.months(_every(_WEEKS_IN_MONTH, weekly))[0]
        return torch.cat([daily[:, -1], weekly[:, -1], monthly[:, -1]], dim=1)


STREAMS: dict[str, type[Vanilla | ShortAndLongTerm | Hierarchical]] = {
    "vanilla": Vanilla,
    "short-and-long-term": ShortAndLongTerm,
    "hierarchical": Hierarchical,
}


@dataclass(frozen=True)
class Design:
    stream: str = "vanilla"
    common: bool = True
    sentiment: bool = True
    history_days: int = HISTORY_DAYS
    # None trains on every quiet day.
    quiet_per_attack: int | None = 1
    # Draw attacks as often as quiet days, however few they are.
    oversample: bool = False


def as_the_product_trains(stream: str) -> Design:
    """One quiet day for each attack, as the paper advises, but drawn afresh for every batch, so that none is wasted."""
    return Design(stream, quiet_per_attack=None, oversample=True)


class Network(nn.Module):
    """Takes the arrays of `Inputs`; gives the log-odds of an attack, which is what a two-way softmax comes to."""

    def __init__(self, design: Design, embeddings: Embeddings) -> None:
        super().__init__()
        self.history_days = design.history_days
        # Fixed: a few dozen attacks cannot train a vector for each word.
        self.words = nn.Buffer(torch.from_numpy(embeddings.table(common=design.common, sentiment=design.sentiment)))
        self.over_words = nn.Conv1d(self.words.shape[1], _WIDTH, 3, padding=1)
        self.over_posts = nn.Conv1d(_WIDTH, _WIDTH, 3, padding=1)
        self.dropout = nn.Dropout(0.2)
        self.stream = STREAMS[design.stream]()
        self.classes = nn.Linear(self.stream.size, 2)

    def forward(self, posts: Tensor, days: Tensor, histories: Tensor) -> Tensor:
        phrases = self.over_words(nn.functional.embedding(posts, self.words).transpose(1, 2))
        post_vectors = self.dropout((phrases * (posts > 0).unsqueeze(1)).max(dim=2).values.relu())

        present = (days > 0).unsqueeze(1).float()
        runs = self.over_posts(nn.functional.embedding(days, post_vectors).transpose(1, 2)).tanh()
        # The mean keeps the share of hostile posts, which a maximum would lose.
        day_vectors = (runs * present).sum(dim=2) / present.sum(dim=2).clamp(min=1)

        stream = self.stream(nn.functional.embedding(histories[:, -self.history_days :], day_vectors))
        logits: Tensor = self.classes(stream)
        return logits[:, 1] - logits[:, 0]
