"""Removes from a message whatever a remote client may have chosen, so that it cannot make a symptom.

A client can put quotes and separators in a name or a URL, so where such text ends cannot be trusted. Wherever that is
in doubt, the rest of the message goes too.
"""

import re
from collections.abc import Mapping


def _any_of(endings: Mapping[str, str], phrases: str) -> re.Pattern[str]:
    """Each of a key's words followed by its ending, or one of the other phrases."""
    branches = [word + ending for words, ending in endings.items() for word in words.split()]
    return re.compile(rf"\b(?:{'|'.join(branches)}|{phrases})")


# These two search lower-cased text, and each phrase begins with a plain letter: both make Python's `re` far quicker.
# A line about a login may hold the user's name anywhere, so only the phrase itself is kept.
_LOGIN_PHRASES = {
    "invalid illegal unknown authenticating bad": " (?:user|login|account)",
    r"auth\w* log[io]n password sign.?in": (
        r"[ _-](?:attempt )?(?:fail|error|mismatch|incorrect|denied|refused|succe)\w*"
    ),
    "failed accepted invalid wrong bad incorrect successful postponed": (
        r" (?:password|publickey|keyboard|none for|log[io]n|auth|credential|to (?:log ?in|authenticate))\w*"
    ),
    "user role database account": " .{0,300}(?:not found|not exist|not allowed|unknown)",
}
_LOGIN = _any_of(
    _LOGIN_PHRASES,
    "no such (?:user|login|account)|access denied for|authentication attempts|pg_hba|logged (?:in|out)"
    "|session (?:opened|closed) for",
)
# After these, a program repeats what it was sent.
_CLIENT_FIELDS = (
    "referer referrer user.agent useragent ua uri url path request query helo ehlo subject cookie header sni username "
    "user ruser login command cmd statement from to"
)
_ECHO_PHRASES = {
    "get post head put delete options patch": " (?=/|http)",
    _CLIENT_FIELDS: r"=(?![\"\d])",
    " ".join(rf"{field}(?<![a-z][\x20-]{field})(?<!\d-{field})" for field in _CLIENT_FIELDS.split()): r": (?![\"'])",
    "invalid malformed bad illegal unsupported": r" (?:http|uri|url|method|request|header|host|address|input|char)\w*",
}
_ECHO = _any_of(
    _ECHO_PHRASES,
    r"received disconnect|protocol version identification|invalid protocol identifier|banner line|non-smtp command"
    r"|improper command|unrecognized command|unknown command|syntax error|protocol (?:synchronization )?error"
    r"|file does not exist|denied by server configuration|cannot serve directory|not found(?=:)|script(?= ')"
    r"|referer(?=: )|client(?=: \S+, server: )|no route (?:matches|found)|modsecurity|cmd(?= \()|forbidden(?= \(|:)"
    r"|hostname(?= .{0,300} provided via)",
)
# An access log in a format of the admin's own, whose fields may be in any order.
_REQUEST = re.compile(r' HTTP/[\d.]+"? \d{3}\b')
_POSTGRES_LEVEL = re.compile(r"\b(?:LOG|FATAL|ERROR|PANIC|WARNING|DETAIL|HINT|STATEMENT):  ")
_NGINX_START = re.compile(r'[^"]{0,120}\[[a-z]+\] \d+#\d+: ')
_NGINX_CONTEXT = ", client: "

_QUOTED = re.compile(r"""\\?"(?:[^"\\]|\\.)*+(?:"|$)|(?<!\w)['`\u2018](?:[^'’]|['’](?=\w))*+(?:['’]|$)|<[^<>]*>""")
# Quotes after these hold the program's own words.
_OWN_WORDS = re.compile(
    r"(?:(?:^|[ ,\[])(?:msg|message|err|error|reason|attack|attack-name|logdesc|note|event|cause|action|log_component)="
    r"| details=|rejected connection in \S+ ACL: "
    r"|in stderr: |Got error |(?:Error|Exception)(?:: |\((?:\d+, )?)|with message |message: "
    r'|CONNECT: Client "[\w.:]+", )$'
)
_LOCATION = re.compile(r"\b\w{2,10}://\S+|(?<![\w)\]])/[\w.%~-]\S*|(?<!\S)[^\s@]+@\S+|\?\S+=\S*")
_JAVA_PACKAGE = re.compile(r"\b(?:java|javax|org|io|com|redis|System)\.(?:\w++\.)*(?=[A-Z]\w*(?:Exception|Error)\b)")
_DOMAIN = re.compile(r"(?<![\w.-])(?:[\w-]++\.)++[A-Za-z][\w-]*+")
# Where DNS servers print a name, which may have no dot.
_DNS_PROGRAMS = ("named", "dnsmasq", "pihole", "unbound")
_QUERY_NAME = re.compile(
    r"(?<=\d )\(\S+\)(?=: )|(?<!\S)\S++(?= [A-Z]+ IN\b| IN [A-Z]+\b)"
    r"|(?:(?<=\bforwarded )|(?<=\breply )|(?<=\bcached )|(?<=\bconfig )|(?<=[A-Z]\] ))\S++(?= (?:from|to|is) )"
)


def own_words(program: str, message: str) -> str:
    """The part of a message that the program itself wrote. Each removed value leaves a 0."""
    if program.startswith("nginx") or _NGINX_START.match(message):
        message = without_nginx_context(message)
    if _REQUEST.search(message):
        return ""
    if login := _LOGIN.search(_lowered(message)):
        words = login[0].split()
        return " ".join(words if len(words) <= 3 else [words[0], "not found"])
    if program.startswith("postgres") and (levels := list(_POSTGRES_LEVEL.finditer(message))):
        # The prefix holds the client's user and database names, which could pose as a level and a message.
        message = message[levels[0].start() :] if len(levels) == 1 else ""
    if echo := _ECHO.search(_lowered(message)):
        message = message[: echo.end()]
    message = _LOCATION.sub(" 0 ", _without_quotes(message))
    if program.startswith(_DNS_PROGRAMS) or "#" in message or " IN" in message or "query[" in message:
        message = _QUERY_NAME.sub(" 0 ", message)
    return _DOMAIN.sub(" 0 ", _JAVA_PACKAGE.sub("", message)) if "." in message else message


def _lowered(message: str) -> str:
    """Of the same length, which `str.lower` does not promise."""
    return message.encode("ascii", "replace").lower().decode()


def without_nginx_context(message: str) -> str:
    """nginx escapes nothing in its error log, and ends each line with the request and its headers."""
    head, found, tail = message.partition(_NGINX_CONTEXT)
    first, last = head.find('"'), head.rfind('"')
    if not found or first < 0 or head.endswith("in stderr: ", 0, first):
        return head
    return head[:first] if _NGINX_CONTEXT in tail else f"{head[:first]} 0 {head[last + 1 :]}"


def _without_quotes(message: str) -> str:
    def replace(quoted: re.Match[str]) -> str:
        if quoted[0][0] != "<" and _OWN_WORDS.search(message, max(0, quoted.start() - 70), quoted.start()):
            inner = quoted[0].lstrip("\\")[1:].removesuffix(quoted[0][-1] if quoted[0][-1] in "\"'" else "")
            return _QUOTED.sub(" 0 ", inner.replace('\\"', '"')) + " "
        return "0 "

    return _QUOTED.sub(replace, message)
