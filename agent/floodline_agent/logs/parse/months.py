"""The names of months, in the languages that journalctl, dmesg and others follow."""

from collections import defaultdict
from functools import cache, lru_cache

ENGLISH = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_LANGUAGES = (
    "bg ca cs da de de_AT el en es et eu fi fr gl he hr hu id is it lt lv ms nl no pl pt ro ru sk sl sr sr_Latn sv"
    " th tr uk"
)


@lru_cache(maxsize=256)
def months_named(word: str) -> frozenset[int]:
    """Seldom more than one: 'lis' is November in Poland, and October in Croatia."""
    word = word.casefold().rstrip(".")
    if word in ENGLISH:
        return frozenset({ENGLISH.index(word) + 1})
    names = _names()
    # The C library shortens some names in its own way: 'loka' for 'lokakuu', 'Mrz' for 'März', 'čec' for 'červenec'.
    for fits in (word.__eq__, lambda name: name.startswith(word), lambda name: _is_contraction(word, name)):
        if months := frozenset(month for name in filter(fits, names) for month in names[name]):
            return months if len(months) <= 2 else frozenset()
    return frozenset()


def _is_contraction(word: str, name: str) -> bool:
    letters = iter(name)
    return (word[0], word[-1]) == (name[0], name[-1]) and all(letter in letters for letter in word)


@cache
def _names() -> dict[str, set[int]]:
    """Loaded at the first month that is not English. Each language's other data is let go at once."""
    from babel import localedata

    names = defaultdict(set)
    for language in _LANGUAGES.split():
        for widths in localedata.load(language, merge_inherited=False).get("months", {}).values():
            for months in (widths.get(width) for width in ("abbreviated", "wide")):
                for month, name in months.items() if isinstance(months, dict) else ():
                    names[name.casefold().split()[-1].rstrip(".")].add(month)
        localedata._cache.clear()
    return dict(names)
