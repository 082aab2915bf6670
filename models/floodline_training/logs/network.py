"""DistilBERT, cut down to fit an agent: its first layers, part of its vocabulary, and one sigmoid unit."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer, logging

from floodline_agent.logs.symptoms.word_pieces import MAX_PIECES

PRETRAINED = "distilbert/distilbert-base-uncased"
LAYERS = 3
VOCABULARY_SIZE = 10_000
_HEADS, _WIDTH = 12, 768


def choose_vocabulary(templates: Iterable[str]) -> dict[str, int]:
    """Word pieces and their pretrained rows: the shortest, which spell any word, those in use, then the commonest."""
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    rows: dict[str, int] = tokenizer.get_vocab()
    uses = Counter(piece for template in templates for piece in tokenizer.tokenize(template))
    usable = [piece for piece in rows if piece.isascii() and piece.removeprefix("##").isalpha()]
    usable.sort(key=lambda piece: (len(piece.removeprefix("##")) > 2, -uses[piece], rows[piece]))
    usable[:0] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "#"]
    return {piece: rows[piece] for piece in sorted(usable[:VOCABULARY_SIZE], key=rows.__getitem__)}


class LogNetwork(nn.Module):
    """The last layer works on one position, the mean of all tokens, which saves five sixths of its cost."""

    def __init__(self, pretrained_rows: list[int]) -> None:
        super().__init__()
        logging.set_verbosity_error()  # It would list the weights of the pretraining head as unused.
        source = AutoModel.from_pretrained(PRETRAINED)
        self.words = nn.Embedding(len(pretrained_rows), _WIDTH).requires_grad_(False)
        self.words.weight.copy_(source.embeddings.word_embeddings.weight.detach()[pretrained_rows])
        self.positions = nn.Parameter(source.embeddings.position_embeddings.weight[:MAX_PIECES].detach().clone(), False)
        self.norm = source.embeddings.LayerNorm.requires_grad_(False)
        self.layers = source.transformer.layer[:LAYERS]
        self.layers[0].requires_grad_(False)
        self.dropout = nn.Dropout(0.1)
        self.unit = nn.Linear(_WIDTH, 1)

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """Logits. `mask` is 1 for a token and 0 for padding; a single template needs none."""
        states = self.norm(self.words(tokens) + self.positions[: tokens.shape[1]])
        for layer in self.layers[:-1]:
            states = self._apply_layer(layer, states, states, mask)
        mean = states.mean(1, keepdim=True) if mask is None else (mask / mask.sum(1, keepdim=True))[:, None] @ states
        logits: Tensor = self.unit(self.dropout(self._apply_layer(self.layers[-1], mean, states, mask)))
        return logits.reshape(-1)

    def _apply_layer(self, layer: Any, queries: Tensor, states: Tensor, mask: Tensor | None) -> Tensor:
        def by_head(values: Tensor) -> Tensor:
            return values.reshape(values.shape[0], -1, _HEADS, _WIDTH // _HEADS).transpose(1, 2)

        attention = layer.attention
        affinity = by_head(attention.q_lin(queries)) @ by_head(attention.k_lin(states)).transpose(2, 3)
        affinity = affinity * (_WIDTH // _HEADS) ** -0.5
        if mask is not None:
            affinity = affinity + (mask[:, None, None] - 1) * 1e4
        heard = torch.softmax(affinity, -1) @ by_head(attention.v_lin(states))
        heard = attention.out_lin(heard.transpose(1, 2).reshape(queries.shape[0], -1, _WIDTH))
        queries = layer.sa_layer_norm(queries + heard)
        result: Tensor = layer.output_layer_norm(queries + layer.ffn(queries))
        return result
