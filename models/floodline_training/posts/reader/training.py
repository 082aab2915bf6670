"""Fine-tunes the reader, with the words for trouble hidden in part of its examples."""

import random
import re
import string
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer, logging

from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.detect.phrasing import plain_wording
from floodline_collector.social.detect.reader import MOST_PIECES
from floodline_collector.social.imports.labelled import Example
from floodline_common.inputs import Progress, no_progress
from floodline_training.posts.catalogue import catalogue, english_examples
from floodline_training.posts.labels import public_examples
from floodline_training.posts.masking import trouble_words

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
# No stream with a known outage is among them, so that the reader can be judged on all of those.
_STREAMS = ("complaints", "robinhood-crisis", "wang2017")
_BATCH = 32
_LEARNING_RATE = 1e-4
_FROZEN_LAYERS = 1
_HIDDEN_SHARE = 0.35
# The encoder knows English alone. Of other languages it learns to be unsure.
_TARGETS = {Kind.OTHER: 0.03, Kind.UNCLEAR: 0.27, Kind.TROUBLE: 0.97, Kind.OUTAGE: 0.97}
_WORD = re.compile(r"\w+")


class ReaderNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        logging.set_verbosity_error()  # It would list the pooler's weights as unused.
        self.tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
        self.encoder = AutoModel.from_pretrained(PRETRAINED, add_pooling_layer=False, attn_implementation="eager")
        # Fixed word vectors keep a word that no example has near those that mean the same.
        self.encoder.embeddings.requires_grad_(False)
        self.encoder.encoder.layer[:_FROZEN_LAYERS].requires_grad_(False)
        self.unit = nn.Linear(self.encoder.config.hidden_size, 1)

    def forward(self, pieces: Tensor, mask: Tensor | None = None) -> Tensor:
        """Log odds. `mask` is 1 for a piece and 0 for padding; a single post needs none."""
        states = self.encoder.embeddings(pieces)
        ignored = None if mask is None else (mask[:, None, None] - 1) * 1e4
        for layer in self.encoder.encoder.layer:
            states = layer(states, ignored)
        mean = states.mean(1) if mask is None else (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        log_odds: Tensor = self.unit(mean)
        return log_odds.reshape(-1)

    def pieces(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(plain_wording(text), truncation=True, max_length=MOST_PIECES))


def _examples(data: Path, chance: random.Random) -> list[Example]:
    written = [example for example in catalogue() if example.kind != Kind.UNCLEAR]
    english = [example for example in written if example.source == "en"]
    foreign = [Example(example.text, Kind.UNCLEAR, example.source) for example in written if example.source != "en"]
    real = [example for stream in _STREAMS for example in public_examples(data, stream) if example.kind != Kind.UNCLEAR]
    own = english_examples(Path(__file__).parent / "phrases.txt")
    return own + chance.sample(english, 6000) + chance.sample(foreign, 600) + chance.sample(real, min(3000, len(real)))


def _hide(example: Example, hidden: frozenset[str], chance: random.Random) -> str:
    """Other posts lose words too, or a made-up word would be the sign of a complaint."""

    def stand_in(word: re.Match[str]) -> str:
        if chance.random() >= (0.8 if word[0] in hidden else 0.02 if example.kind >= Kind.TROUBLE else 0.15):
            return word[0]
        return "".join(chance.choices(string.ascii_lowercase, k=chance.choice([0, 0, 3, 4, 6])))

    return _WORD.sub(stand_in, plain_wording(example.text))


def train_reader(data: Path, progress: Progress = no_progress) -> ReaderNetwork:
    torch.manual_seed(0)
    chance, network = random.Random(0), ReaderNetwork()
    examples = _examples(data, chance)
    hidden = trouble_words([example.text for example in examples], ComplaintFilter())
    texts = [_hide(one, hidden, chance) if chance.random() < _HIDDEN_SHARE else one.text for one in examples]
    rows = [(network.pieces(text), _TARGETS[one.kind]) for text, one in zip(texts, examples, strict=True)]
    # Posts of about the same length share a batch, which saves most of the padding.
    rows.sort(key=lambda row: len(row[0]) * chance.uniform(0.8, 1.2))
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    chance.shuffle(batches)
    _fit(network, batches, progress)
    return network.eval()


def _fit(network: ReaderNetwork, batches: Sequence[Sequence[tuple[list[int], float]]], progress: Progress) -> None:
    """One pass: more would learn the patterns by heart."""
    optimiser = torch.optim.AdamW([weights for weights in network.parameters() if weights.requires_grad], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=len(batches), pct_start=0.1)
    network.train()
    for step, batch in enumerate(batches, 1):
        pieces = nn.utils.rnn.pad_sequence([torch.tensor(row) for row, _ in batch], batch_first=True)
        targets = torch.tensor([target for _, target in batch])
        loss = nn.functional.binary_cross_entropy_with_logits(network(pieces, (pieces != 0).float()), targets)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
        progress(step / len(batches))
