"""The words of a post, as the topic models and the paper's tree see them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

_LINK_OR_HANDLE = re.compile(r"(?:https?://|www\.|pic\.twitter\.com/)\S*|@[\w.@-]*")
_HANDLE = re.compile(r"@(\w+)")
_WORD = re.compile(r"[^\W\d_][^\W_]{1,29}")
# The usual English list drops these, and they are what an outage is about.
_MEANINGFUL = frozenset({"down", "off", "back", "call", "bill", "system", "cant", "cannot", "computer", "again"})
_MORE_STOP_WORDS = """
rt amp im ive dont doesnt didnt isnt thats youre hi pls plz ll ve
le la les un une des du de et en est que qui pour pas dans sur au aux avec ce je tu il vous nous mon ma mes votre vos ne
el los las una del por para con es lo se su al mi me os as um uma em da na no meu com
der die das und ist ein eine ich nicht mit zu den von es bei im auf di che non per het een van ik dan yang ini
"""


@cache
def _stop_words() -> frozenset[str]:
    from gensim.parsing.preprocessing import STOPWORDS

    return frozenset(STOPWORDS - _MEANINGFUL).union(_MORE_STOP_WORDS.split())


def own_words(names: Iterable[str]) -> frozenset[str]:
    """The words in a service's names and keywords."""
    return frozenset(word for name in names for word in _WORD.findall(name.casefold()))


def topic_words(text: str, own: frozenset[str]) -> list[str]:
    """In lower case, without links, handles, stop words and the service's `own` words."""
    plain = _LINK_OR_HANDLE.sub(" ", unicodedata.normalize("NFKC", text).casefold())
    stop_words = _stop_words()
    words = _WORD.findall(re.sub("n['’]t", "nt", plain))
    return [word for word in words if word not in stop_words and word not in own]


def likely_names(texts: Sequence[str]) -> frozenset[str]:
    """Where the service's names are not given: the start of a handle that many posts address, or a word in most."""
    posts_with = Counter(word for text in texts for word in set(topic_words(text, frozenset())))
    handles = Counter(handle for text in texts for handle in set(_HANDLE.findall(text.casefold())))
    addressed = tuple(handle for handle, count in handles.items() if count >= len(texts) / 5)
    return frozenset(
        word
        for word, count in posts_with.items()
        if (len(texts) >= 20 and count > 0.6 * len(texts)) or any(handle.startswith(word) for handle in addressed)
    )
