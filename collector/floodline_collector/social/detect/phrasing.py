"""Reduces a post to the plain wording that the complaint filter reads."""

import re
import unicodedata

# Trouble is told early. The rest of a long post only costs time.
_LONGEST = 600
# A pattern is tried only on a text that has one of its signs, which takes far less time to tell.
_REWRITES = [
    (signs, re.compile(pattern), replacement)
    for signs, pattern, replacement in (
        (["downdetector"], r"\S*downdetector\S*", " downdetector "),
        (["://", "www.", ".com/", "rt"], r"(?:https?://|www\.|pic\.twitter\.com/)\S*|^rt\b", " "),
        ("@", r"(?<!\w)\.?@[\w.@-]*", " "),
        ("#", r"#\w+?(down|outage|offline)\b(?<!lockdown)(?<!countdown)(?<!showdown)(?<!touchdown)", r" \1 "),
        ("’`", r"[’`]", "'"),
        (["can"], r"\bcan ?no?'?t\b|\bcan'?t\b", "can not"),
        (["won"], r"\bwon'?t\b", "will not"),
        (["nt", "n't"], r"\b(is|are|was|were|do|does|did|has|have|could|would|ai)n'?t\b", r"\1 not"),
        ([""], r"(\D)\1\1+", r"\1\1"),
        ('#_*"', r"[#_*\"]", " "),
    )
]


def plain_wording(text: str) -> str:
    text = unicodedata.normalize("NFKC", text[:_LONGEST])[:_LONGEST].casefold()
    for signs, pattern, replacement in _REWRITES:
        for sign in signs:
            if sign in text:
                text = pattern.sub(replacement, text)
                break
    return " ".join(text.split())
