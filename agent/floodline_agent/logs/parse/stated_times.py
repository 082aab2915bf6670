"""Times that stand in a field or a column of a line, and not at its head."""

import re

from floodline_agent.logs.parse.timestamps import STAMP, states_zone

_EPOCH = r"(?P<seconds>1\d{9})(?:\.?(?P<fraction>\d{3}|\d{6}|\d{9})|\.(?P<part>\d{1,9}))?"
# Only the fields that a line begins with are the device's own. A client can write the like inside any other message.
_FIELD = r'[\w.-]++(?:=|:(?="))(?:"[^"]*+"|[^ ,;"]*+)[ ,;]++'
_CEF = r"(?:CEF: ?)?\d\|(?:[^|]*+\|){6}"
# A syslog header with no program leaves its host in front of them.
_HOST = rf"[\w.:-]++ (?={_CEF}|(?:{_FIELD}){{3}})"
_FIELDS = rf"(?:<\d{{1,3}}>|{_HOST})?(?:{_CEF}|\[)?(?:{_FIELD}){{0,40}}?"
_EPOCH_FIELD = re.compile(
    rf'{_FIELDS}(?:\w*eventtime|logtime|timestamp|time|ts|rt|epoch|unixtime)[=:]"?{_EPOCH}(?![\w.])', re.ASCII | re.I
)
_PLACE = r"[A-Z][a-z]{2,12}(?:/[A-Z][\w-]{2,20}){1,2}"
_ZONE_FIELD = re.compile(
    rf'{_FIELDS}(?:\w*tz|time_?zone|utc_?offset)=(?:"?(?:UTC|GMT)(?=[+-])|"?)(?P<zone>[+-]\d\d?(?::?\d\d)?|[A-Z]{{3,4}}|{_PLACE})\b',
    re.ASCII,
)
_EPOCH_COLUMN = re.compile(
    rf'(?:(?:[^,;|\t]{{0,64}}[,;|\t] ?){{0,8}}?|(?:[^\s,]+ ){{1,2}}?(?=[\d.]+ \S+ \S))"?{_EPOCH}"?(?:[,;|\t ]|$)',
    re.ASCII,
)


def stated_time(header: str | None, text: str) -> str | None:
    """The stamp of a line of key=value fields that states its epoch or zone, unless the header has a zone itself."""
    if ("=" not in text and ':"' not in text) or (header and states_zone(header)):
        return None
    if epoch := _EPOCH_FIELD.match(text):
        return _seconds(epoch)
    if not (field := _ZONE_FIELD.match(text)) or not (own := STAMP.search(text, 0, 160)) or states_zone(own[0]):
        return None
    zone = re.sub(r"^([+-])(\d)(?=:|$)", r"\g<1>0\2", field["zone"])
    return f"{own[0]} {zone}"


def epoch_column(text: str) -> tuple[str, str] | None:
    """For a line with no other stamp: its seconds since the epoch, and the rest of it."""
    found = _EPOCH_COLUMN.match(text)
    return found and (_seconds(found), f"{text[: found.start('seconds')]} {text[found.end() :]}".lstrip('" '))


def _seconds(epoch: re.Match[str]) -> str:
    return f"{epoch['seconds']}.{epoch['fraction'] or epoch['part'] or 0}"
