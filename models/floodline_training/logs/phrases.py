"""A linear score of word pieces and their pairs, which is added to DistilBERT's.

DistilBERT is sure of itself even on a line unlike any that it has seen. This score then leans to ordinary.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from floodline_agent.logs.symptoms.word_pieces import WordPieces
from floodline_training.logs.corpus import Example

# A prime, as pairs are hashed into these.
_PAIR_SLOTS = 65_521


class PhraseScore(nn.Module):
    """Logistic regression on TF-IDF."""

    def __init__(self, examples: Sequence[Example], vocabulary: Sequence[str]) -> None:
        super().__init__()
        self._pieces = len(vocabulary)
        pieces = WordPieces(vocabulary)
        slots = [self._slots(torch.tensor(pieces.of(example.template))).numpy() for example in examples]
        holders = np.bincount(np.concatenate([np.unique(one) for one in slots]), minlength=self._pieces + _PAIR_SLOTS)
        rarity = np.where(holders, 1 + np.log((1 + len(slots)) / (1 + holders)), 0)
        values = np.concatenate([rarity[one] / np.linalg.norm(rarity[one]) for one in slots])
        rows = np.repeat(np.arange(len(slots), dtype=np.int32), [len(one) for one in slots])
        matrix = csr_array((values, (rows, np.concatenate(slots, dtype=np.int32))), shape=(len(slots), len(rarity)))
        regression = LogisticRegression(C=10, class_weight="balanced", solver="liblinear", random_state=0)
        regression.fit(matrix, [example.symptom for example in examples])
        self.rarity = nn.Buffer(torch.tensor(rarity, dtype=torch.float32))
        self.weights = nn.Buffer(torch.tensor(regression.coef_[0] * rarity, dtype=torch.float32))
        self._bias = float(regression.intercept_[0])

    def _slots(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens, self._pieces + (tokens[:-1] * 10_007 + tokens[1:]) % _PAIR_SLOTS])

    def forward(self, tokens: Tensor) -> Tensor:
        """The logit of one template."""
        slots = self._slots(tokens[0])
        logit: Tensor = self.weights[slots].sum() / self.rarity[slots].square().sum().sqrt() + self._bias
        return logit
