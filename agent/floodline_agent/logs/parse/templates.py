"""Reduces a message to its template: the program's own words, with `#` for each run of values."""

import re
import string

from floodline_agent.logs.parse.client_text import own_words
from floodline_agent.logs.parse.redaction import without_secrets
from floodline_agent.logs.parse.timestamps import STAMP

MAX_WORDS = 56
_MANY_FIELDS = 5
_DIGITS = string.hexdigits.encode()

_TIME_OF_DAY = re.compile(r":\d\d:")
_IDENTIFIER = re.compile(r"\b(?:0x\w+|(?:[0-9a-fA-F]{1,4}::?){2,}[0-9a-fA-F]*|(?=[a-fA-F]*\d)[0-9a-fA-F]{2,})\b")
_NUMERIC_FIELD = re.compile(r"(?<![\w-])[\w-]++=(?: ?\d\S*|(?= |$))")
_TOKEN = re.compile(r"[A-Za-z0-9]+|[:=]")
_SCRAMBLED = re.compile(r"\d[A-Za-z]+\d.*|[A-Za-z]{1,2}\d.*|\d+[A-Za-z]?|.*\d[A-Za-z]+\d.*|.{40,}")
_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|DD?oS|[A-Z]?[a-z]+|[A-Z]|[:=]")
_VALUES = re.compile(r"#(?: [#:=])+")


def template_of(program: str, message: str) -> str:
    """Empty where the message has no words of its own. Joined words are parted, which helps the model read them."""
    if _TIME_OF_DAY.search(message):
        message = STAMP.sub(" ", message)
    text = _IDENTIFIER.sub("0", without_secrets(own_words(program, message)).replace("[removed]", "0"))
    if text.count("=") >= _MANY_FIELDS:
        # A firewall's line names the event after dozens of counters and addresses.
        text = _NUMERIC_FIELD.sub("", text).replace("=", " ")
    words = _words(text)
    if not any(word.isalpha() for word in words):
        return ""
    name = [word for word in _words(program) if word != "#"]
    words = _VALUES.sub("#", " ".join([*name, ":", *words] if name else words)).lstrip("#:= ").rstrip(":= ").split()
    if len(words) > MAX_WORDS:
        words = list(dict.fromkeys(words))
    return " ".join(words[:MAX_WORDS])


def shape_of(text: str) -> bytes:
    """Far quicker than a template, and the same for texts that differ only in numbers and hexadecimal ids."""
    return text.encode(errors="replace").translate(None, _DIGITS)


def _words(text: str) -> list[str]:
    words: list[str] = []
    for token in _TOKEN.findall(text):
        if token.isalpha() and token.islower():
            words.append(token)
        elif not token.isalpha() and _SCRAMBLED.fullmatch(token):
            words.append("#")
        else:
            words += [word.lower() for word in _WORD.findall(token)]
    return words
