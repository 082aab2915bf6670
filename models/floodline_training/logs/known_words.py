"""Writes the list of words that may leave a host in a log line: `python -m floodline_training.logs.known_words`."""

import re
from pathlib import Path

from floodline_agent.logs.parse.safe_text import WORD_PART, WORDS_FILE

_CATALOGUE = Path(__file__).with_name("catalogue")
_WORD = re.compile(r"\b[A-Za-z]+[0-9]?\b")


def catalogue_words() -> list[str]:
    """Those of the catalogue's messages, whole and in their parts."""
    words: set[str] = set()
    for path in _CATALOGUE.glob("*.txt"):
        for word in _WORD.findall(path.read_text(encoding="utf-8").replace("_", " ")):
            words.update(part.lower() for part in (word, *WORD_PART.findall(word)))
    return sorted(words)


if __name__ == "__main__":
    WORDS_FILE.write_text("\n".join(catalogue_words()) + "\n", encoding="utf-8")
