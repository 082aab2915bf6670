"""Takes the usual secrets out of a message before it is classified. `safe_text` decides what may leave the host."""

import re

_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|(?:api|access|private|secret|auth)[_-]?key|key|credentials?"
    r"|signature|sig|session(?:[_-]?id)?|sessid|sid|jwt|community|psk|auth)"
)
_VALUE = r"""(?:\\?"[^"]*"?|'[^']*'?|[^\s,;&]+)"""
# The rules for named secrets are slow, so they run only where a name may be.
_MAY_NAME_SECRET = re.compile(
    "pass|pwd|secret|token|key|credential|sig|sess|sid|jwt|community|psk|auth|cookie|bearer|basic|identified"
)
_NAMED_RULES = [
    (re.compile(r"(?i)\b((?:authorization|cookie)[\"']?[:=] *)(?:\"[^\"]*\"?|[^\"]+)"), r"\1[removed]"),
    (re.compile(r"\b((?:[Bb]earer|Basic) )[\w.~+/=-]{6,}"), r"\1[removed]"),
    (re.compile(rf"(?i)({_SECRET_NAME}\\?[\"']? ?(?:=>? ?|(?<=[\"']): ?)){_VALUE}"), r"\1[removed]"),
    (re.compile(rf"(?i)((?:passw(?:or)?d|passphrase|pwd|secret|token|api[_-]?key): ?){_VALUE}"), r"\1[removed]"),
    (
        re.compile(rf"(?i)((?:--[\w-]{{0,20}}{_SECRET_NAME}|identified by|\bpassword(?: is)?) +){_VALUE}"),
        r"\1[removed]",
    ),
]
_RULES = [
    (re.compile(r"(?<=[^\s?])\?[^\s\"]+"), "?[removed]"),
    (re.compile(r"(?<=://)[^\s/]+(?=@)|(?<![\w.-])[\w.-]++:[^\s:]+(?=@tcp\()"), "[removed]"),
    # Whatever looks drawn at random: a JSON web token, or a long run of letters and digits.
    (re.compile(r"\beyJ[\w.-]{10,}|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"), "[removed]"),
    (re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{20,}"), "[removed]"),
]


def without_secrets(message: str) -> str:
    """Passwords, tokens and query strings give way to `[removed]`."""
    for pattern, replacement in _RULES + _NAMED_RULES if _MAY_NAME_SECRET.search(message.lower()) else _RULES:
        message = pattern.sub(replacement, message)
    return message
