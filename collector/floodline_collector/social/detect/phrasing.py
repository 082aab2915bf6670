"""Reduces a post to the plain wording that the complaint filter reads."""

import re
import unicodedata

# Trouble is told early. The rest of a long post only costs time.
_LONGEST = 600
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\S*downdetector\S*", " downdetector "),
        (r"(?:https?://|www\.|pic\.twitter\.com/)\S*|^rt\b", " "),
        (r"(?<!\w)\.?@[\w.@-]*", " "),
        (r"#\w+?(down|outage|offline)\b(?<!lockdown)(?<!countdown)(?<!showdown)(?<!touchdown)", r" \1 "),
        (r"[’`]", "'"),
        (r"\bcan ?no?'?t\b|\bcan'?t\b", "can not"),
        (r"\bwon'?t\b", "will not"),
        (r"\b(is|are|was|were|do|does|did|has|have|could|would|ai)n'?t\b", r"\1 not"),
        (r"(\D)\1{2,}", r"\1\1"),
        (r"[#_*\"]", " "),
    )
]


def plain_wording(text: str) -> str:
    text = unicodedata.normalize("NFKC", text[:_LONGEST])[:_LONGEST].casefold()
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())
