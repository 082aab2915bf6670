"""The filter's vocabulary and word-piece vectors, cut down from a multilingual sentence encoder's."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer, models, pre_tokenizers

from floodline_collector.social.detect.classifier import word_pieces
from floodline_common.errors import FloodlineError

_COMMONEST = 70_000
_DIMENSIONS = 160
_UNKNOWN = "<unk>"


@dataclass(frozen=True)
class Embeddings:
    tokenizer: Tokenizer
    # A row for each piece. The numbers have a standard deviation near 1.
    vectors: NDArray[np.float32]


def pretrained_embeddings(source: str, texts: Iterable[str]) -> Embeddings:
    """The commonest lower-case pieces of `source`, a folder or a hub's model, and those that `texts` need."""
    pieces = json.loads(_fetch(source, "tokenizer.json").read_bytes())["model"]["vocab"]
    usable = [
        row for row, (piece, score) in enumerate(pieces) if piece == _UNKNOWN or (score and piece == piece.casefold())
    ]
    everything = _tokenizer([pieces[row] for row in usable])
    needed = {usable[piece] for text in texts for piece in word_pieces(everything, text)}
    letters = {row for row in usable if len(pieces[row][0]) == 1}
    commonest = sorted(usable, key=lambda row: -pieces[row][1])[:_COMMONEST]
    kept = sorted(needed | letters | set(commonest))

    vectors = load_file(_fetch(source, "model.safetensors"))["embeddings.word_embeddings.weight"]
    vectors -= vectors[sorted(needed)].mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    axes = np.linalg.svd(vectors[sorted(needed)], full_matrices=False)[2][:_DIMENSIONS]
    reduced = vectors[kept] @ axes.T
    return Embeddings(_tokenizer([pieces[row] for row in kept]), reduced / reduced.std())


def _tokenizer(pieces: list[tuple[str, float]]) -> Tokenizer:
    unknown = [piece for piece, _ in pieces].index(_UNKNOWN)
    tokenizer = Tokenizer(models.Unigram([(piece, round(score, 2)) for piece, score in pieces], unknown))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer


def _fetch(source: str, filename: str) -> Path:
    if Path(source).is_dir():
        return Path(source) / filename
    try:
        return Path(hf_hub_download(source, filename))
    except (OSError, ValueError) as error:
        raise FloodlineError(f"{source}: cannot fetch {filename}: {error}") from None
