"""What may leave the host of a log line: known words, addresses, ports and small numbers. All else is masked.

A secret can be a known word or a small number too, so what stands where a secret would is masked whatever it is.
"""

import re
from functools import cache
from ipaddress import ip_address
from pathlib import Path

MASK = "[removed]"
WORDS_FILE = Path(__file__).with_name("known_words.txt")
WORD_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Stands for masked text until the end, where each run of it becomes one MASK.
_GAP = "\0"
_GAPS = re.compile(r"\0(?:[\s,]*\0)*")

# A secret may be of several words, so after one of these the rest of the line goes, up to a phrase of trouble.
_SECRET_KEY = re.compile(
    r"\w*(?:passw|passphr|passcode|passkey|secret|credential|authoriz|authoris|apikey|mnemonic)\w*"
    r"|(?:\w*(?<!by)pass|\w*pwd?|psw|pins?|pincode|[th]?otp|[2m]fa|psk|creds?|community|bearer|identified|phrase|cvv)"
)
# These have other meanings too, so only one value goes, or all that is in its quotes or brackets.
_VALUE_KEY = re.compile(
    r"\w*tokens?|cookie|\w*keys?|auth\w*|basic|digest|sess|session(?:id)?|sid|sig|signature|jwt|salt|seed|nonce|hash"
    r"|code|answer|ticket|licen[cs]e|serial|card|account|user(?:name|id)?|usr|login|logon|admin|root|mail|email|phone"
)
_TROUBLE = re.compile(
    r"\b(?i:too (?:many|much|busy)|out of \w+|no more \w+|(?:is|are|table|queue|pool) (?:full|exhausted)"
    r"|(?:\w+ )?(?:limit|quota) (?:reached|exceeded|hit)|rate.?limit|max(?:imum)? number|possible \w+ (?:flood|attack)"
    r"|(?:syn|udp|tcp|icmp).flood|limiting (?:requests|connections)|worker_connections|server reached)"
)
# With only a space after the key, these go on with the program's own sentence.
_NO_VALUE = re.compile(
    r"(?i) (?:limits?|tables?|cache|bucket|pool|queue|count|rate|quota|requests?|attempts?|failed|failures?|flood)"
    r"(?= [\w\[])|[.;)](?:\s|$)| from [\d\[]"
)
# Words after a value may be more of it, as in `user NAME PASSWORD`, until the program's own sentence goes on.
_SENTENCE = (
    r"(?:from|to|at|on|in|by|for|of|with|via|and|or|but|not|no|is|are|was|has|have|had|can|cannot|could|does|did|will"
    r"|already|after|while|port|connections?|requests?|errors?|timeout|queue|pool|table|\w{3,}(?:ed|ing))\b"
)
_NEXT_WORD = re.compile(
    rf"""(?<![,;.)]) (?!(?i:{_SENTENCE})|{_TROUBLE.pattern})(?:"[^"]*"|'[^']*'|\w++(?=[,;:).]*(?:\s|$)))"""
)
_MORE_OF_VALUE = re.compile(rf"(?:{_NEXT_WORD.pattern}){{0,3}}")
_IS = re.compile(r"(?i)(?:\s+(?:is|was|of|for|as|to|set|value|id|with)\b)*")
_SEPARATOR = re.compile(r"""(?:\\*["'\]])*[\s:=>,|/-]*""")
_VALUE = re.compile(
    r"""\\"(?:(?!\\").)*(?:\\"|$)\S*|"(?:[^"\\]|\\.)*+(?:"|\\?$)[^\s,]*|'(?:[^'\\]|\\.)*+(?:'|\\?$)[^\s,]*"""
    r"|\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}|<[^<>]*>(?!\w)|[\[({`\u2018\u201c].*|(?:(?!,\w+=)\S)+",
    re.DOTALL,
)
_KEY = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_LONE_WORD = re.compile(r"(?<![^\s(\[])[^\W\d_]++:?(?= )")
_SECRET_PHRASE = re.compile(
    r"""AUTH |(?i:(?:cookies?|token)\\*["']?\s*[:=]|cookies? \S+=|(?:token|key|code) (?:for|of) )"""
)
# Known words that name a secret only where something is assigned to them.
_KEY_IF_ASSIGNED = re.compile(r"(?i)[pu]|access|private|shared")
_ASSIGNS = re.compile(r"""[\\"']* ?=|[\\"']+:|: ?[^\s,]+(?:$|,)""")
_FIELD = re.compile(r"[\s,]*\w+=")
_REST_OF_KEY = re.compile(r"[\w.-]*")

_AT = r"(?:@|%40|\\u0040|\\x40|&#64;|\[at\]|\(at\))"
# A value before its key; a quoted name in a mail address; a home folder; a call's quoted arguments.
_BEFORE_KEYS = re.compile(
    r"""(?<!\S)(?:"[^"]*"|'[^']*'|\S++)(?= is (?:not )?(?:an?|the) (?:\w+ )?(?:passw|token|key|secret|pin\b))"""
    r"""|(?<!\S)(?:"[^"]*"|'[^']*')(?= (?:for|as) (?:\w+ )?(?:passw|token|key|secret|pin\b))"""
    rf"""|"[^"]*"{_AT}\S*|(?<=/home/)[^\s"']+|(?<=\()(?:(?:"[^"]*"|'[^']*'), ?)++(?:"[^"]*"|'[^']*')"""
)
# Logins and mail addresses; an option with its value; a query; a URL's host name; a long number written in groups.
_NEVER_SAFE = re.compile(
    rf"""(?<![^\s"'=(<\[])(?:(?!{_AT})[^\s"=(<\[])*+{_AT}\S*"""
    r"""|(?<![^\s"'\[])--?[A-Za-z][\w-]*+(?:[=\s"',]+[^\s-]\S*|\S*)"""
    r"|(?<=\S\?)[^\s\"]+|(?<=://)(?![\d\[/])\S+|(?<![\w.:])\+?\d++(?: \d++){2,}"
)
_GROUPED_NUMBER = re.compile(r"(?<![\w.:])\d++(?:[,/:]\d++){2,}+(?![\w:]|\.\d)")
_LOGIN = re.compile(r"(?<!\S)\S*?[:/]\S*@\S*")
_CHUNK = re.compile(r"[^\s,]+")
_IPV6 = r"(?=[0-9a-fA-F:]{0,35}::|(?:\w{1,4}:){7})[0-9a-fA-F]{0,4}(?::[0-9a-fA-F]{0,4}){2,7}"
_ADDRESS = rf"(?<![\w.])(?:\d{{1,3}}(?:\.\d{{1,3}}){{3}}|{_IPV6})(?![\w-]|\.\w)"
_PIECE = re.compile(rf"""(?P<address>{_ADDRESS}(?:/\d{{1,3}}\b)?)|(?P<name>[^"'`()\[\]{{}}<>=:;|/\\#]+)|.""")
_NUMBER = re.compile(r"[*+-]?\d{1,5}(?:\.\d{1,3})?(?:%|[mun]?s|[mhd]|[kKMG]i?[bB]?|[kKMG]?[bp]ps)?")
_DEVICE_OR_CODE = re.compile(
    r"(?:eth|en[ops]|em|igb|ix|wlan|vlan|bond|br|tun|wg|ppp|port|ethernet|Gi|Fa|Te|[gx]e-|X)\d{1,2}(?:[sf]\d)*"
    r"|AH\d{5}|%[A-Z]{2,6}-\d-\d{6}"
)
_LEVELS = ("crit", "error", "warn", "notice", "info")
_JOINT = re.compile(r"[_.+-]")
_IN_A_PATH = re.compile(r"[A-Za-z/][A-Za-z](?<!HTTP|.tcp|.udp)/$")
# As in name:password.
_AFTER_A_NAME = re.compile(r"[A-Za-z]:$")
_BEFORE_A_PORT = ("host:", "port:")


def safe_text(text: str, after: str = "") -> str:
    """`after` is what stood before the text in its line, such as the name that was taken for its program's."""
    text = text.replace(_GAP, " ")
    if _SECRET_KEY.fullmatch(after.lower()) or after.lower().endswith(("token", "key", "cookie")):
        text = _GAP + text[_end_of_secret(text, 0) :]
    text = _LOGIN.sub(_GAP, text) if "@" in text else text
    text = _NEVER_SAFE.sub(_GAP, _without_keyed_values(_BEFORE_KEYS.sub(_GAP, text)))
    text = _GROUPED_NUMBER.sub(_safe_groups, _without_words_after_unknown(text))
    return _GAPS.sub(MASK, _CHUNK.sub(lambda chunk: _safe_chunk(chunk[0]), text))


@cache
def _known_words() -> frozenset[str]:
    return frozenset(WORDS_FILE.read_text(encoding="utf-8").split())


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _without_keyed_values(text: str) -> str:
    parts, done, at = [], 0, 0
    while key := _KEY.search(text, at):
        word, at = key[0].lower(), key.end()
        is_secret = _SECRET_KEY.fullmatch(word) or _SECRET_PHRASE.match(text, key.start())
        takes_value = _VALUE_KEY.fullmatch(word) or _is_unknown_key(text, key)
        if not is_secret and (not takes_value or _NO_VALUE.match(text, at)):
            continue
        # The key may go on, as in PASSWORD_2=. Where nothing is assigned to it, its rest is the value.
        name_end = _skip(_REST_OF_KEY, text, at)
        if not is_secret and any(_SECRET_KEY.fullmatch(part.lower()) for part in _KEY.findall(text, at, name_end)):
            continue
        at = name_end if text.startswith(("=", " =", ":", '"'), name_end) else at
        start = _skip(_SEPARATOR, text, _skip(_IS, text, at))
        end = _end_of_secret(text, start) if is_secret else _end_of_value(text, start)
        if end > start:
            parts += [text[done:start], _GAP]
            done = at = end
    return "".join([*parts, text[done:]])


def _is_unknown_key(text: str, key: re.Match[str]) -> bool:
    """It could mean "password" in any language."""
    return bool(_ASSIGNS.match(text, key.end()) and (not _is_word(key[0]) or _KEY_IF_ASSIGNED.fullmatch(key[0])))


def _without_words_after_unknown(text: str) -> str:
    """An unknown word could be a key as well, with only a space before its value."""
    parts, done = [], 0
    for word in _LONE_WORD.finditer(text):
        if not _is_word(word[0].removesuffix(":")):
            parts += [text[done : word.start()], _GAP]
            done = _skip(_NEXT_WORD, text, word.end())
    return "".join([*parts, text[done:]])


def _safe_groups(number: re.Match[str]) -> str:
    """Six digits may be a time of day."""
    return number[0] if sum(map(str.isdigit, number[0])) <= 6 or _is_address(number[0]) else _GAP


def _end_of_value(text: str, start: int) -> int:
    """A value that is itself a key or an option, as in `user password X`, takes the next one with it."""
    end = start if _TROUBLE.match(text, start) else _skip(_VALUE, text, start)
    while words := _KEY.findall(text, start, end):
        if any(_SECRET_KEY.fullmatch(word.lower()) for word in words):
            return _end_of_secret(text, _skip(_SEPARATOR, text, end), end)
        is_key = _VALUE_KEY.fullmatch(words[-1].lower()) or text.endswith((" -", " --"), 0, start)
        if not is_key or _TROUBLE.match(text, end + 1) or _FIELD.match(text, end):
            break
        start = _skip(_SEPARATOR, text, _skip(_IS, text, end))
        if _is_address(text[start : _skip(_VALUE, text, start)]):
            break
        end = _skip(_VALUE, text, start)
    return _skip(_MORE_OF_VALUE, text, end) if end > start else end


def _end_of_secret(text: str, start: int, value_end: int | None = None) -> int:
    end = _skip(_VALUE, text, start) if value_end is None else value_end
    trouble = _TROUBLE.search(text, end)
    return max(end, trouble.start() - 1) if trouble else len(text)


def _safe_chunk(chunk: str) -> str:
    """Up to its first unsafe piece: the safe-looking pieces after that may be more of the same secret."""
    if chunk in _known_words():
        return chunk
    pieces = list(_PIECE.finditer(chunk))
    for place, piece in enumerate(pieces):
        if not _is_safe(piece, chunk[max(piece.start() - 5, 0) : piece.start()].rjust(5)):
            addresses = [later[0] for later in pieces[place + 1 :] if _is_address(later["address"] or "")]
            closing = chunk[len(chunk.rstrip("\"')]}>:;")) :]
            return chunk[: piece.start()] + _GAP + "".join(f"[{address}]" for address in addresses[:1]) + closing
    return chunk


def _is_safe(piece: re.Match[str], before: str) -> bool:
    if piece["address"]:
        return _is_address(piece[0])
    if not (name := (piece["name"] or "").rstrip(".!?")):
        return True
    if _NUMBER.fullmatch(name):
        may_be_pin = name.isdigit() and len(name) > 3 and _AFTER_A_NAME.search(before)
        return not _IN_A_PATH.search(before) and (not may_be_pin or before.lower() in _BEFORE_A_PORT)
    return name in _LEVELS or (not _AFTER_A_NAME.search(before) and _is_name(name))


def _is_address(text: str) -> bool:
    try:
        ip_address(text.partition("/")[0])
    except ValueError:
        return False
    return True


def _is_name(name: str) -> bool:
    """Words, which may be joined. Many joined by hyphens are a passphrase, and several numbers an id."""
    if _DEVICE_OR_CODE.fullmatch(name):
        return True
    parts = [part for part in _JOINT.split(name.removeprefix("%")) if part]
    others = [part for part in parts if not _is_word(part)]
    return name.count("-") <= 2 and (not others or (len(others) == 1 and len(others[0]) == 1 and others[0].isdigit()))


def _is_word(word: str) -> bool:
    known = _known_words()
    if not word.isascii():
        return False
    if word.lower() in known:
        return True
    parts = WORD_PART.findall(word)
    return word.isalpha() and all(len(part) > 2 and part.lower() in known for part in parts)
