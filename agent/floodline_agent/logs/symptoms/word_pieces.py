"""A template as DistilBERT reads it: rows of its vocabulary.

A template is already lower-case words between spaces, so this is all that is left of BERT's tokenizer. The library
that has it would add 6 MB to an agent, and a model hub's client to its package.
"""

from collections.abc import Sequence

MAX_PIECES = 72
_LONGEST_WORD = 100


class WordPieces:
    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._rows = {piece: row for row, piece in enumerate(vocabulary)}

    def of(self, template: str) -> list[int]:
        # Punctuation makes a template readable, but would cost the model a seventh of its time.
        words = template.replace(":", "").replace("=", "").split()
        pieces = [piece for word in words for piece in self._spelt(word) or ["[UNK]"]]
        return [self._rows[piece] for piece in ("[CLS]", *pieces[: MAX_PIECES - 2], "[SEP]")]

    def _spelt(self, word: str) -> list[str]:
        """The longest piece that fits comes first. Empty if the word cannot be spelt."""
        pieces: list[str] = []
        while word and len(word) <= _LONGEST_WORD:
            mark = "##" if pieces else ""
            length = next((end for end in range(len(word), 0, -1) if mark + word[:end] in self._rows), 0)
            if not length:
                return []
            pieces.append(mark + word[:length])
            word = word[length:]
        return pieces
