"""Takes a log line apart, whatever its format. Each line is read on its own, so formats may be mixed."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from floodline_agent.logs.parse.stated_times import epoch_column, stated_time
from floodline_agent.logs.parse.timestamps import ISO_STAMP, STAMP, SYSLOG_STAMP
from floodline_agent.requests.read.built_in import recognise
from floodline_agent.requests.read.layout import Request
from floodline_agent.requests.read.named_fields import json_object, request_in

MAX_LINE = 65536
"""Bytes of a line that are read; the rest is passed over."""

MAX_MESSAGE = 2048
"""Characters of a message that are classified."""


class Record(NamedTuple):
    stamp: str | None
    program: str
    message: str
    # Where the line is from an access log. Its message is then empty: the client wrote most of it.
    request: Request | None = None

    @property
    def status(self) -> int | None:
        return self.request.status if self.request else None


_TAG = r"(?P<program>[A-Za-z/(][\w./@()-]{0,63})(?:\[[\w.-]{1,20}\])?: +"
SYSLOG_HEADER = re.compile(
    rf"(?:<\d{{1,3}}>)?(?P<stamp>{SYSLOG_STAMP}|{ISO_STAMP}) +(?:(?:[\w.:-]*\w +)?(?:[a-z0-9]+\.[a-z]+ )?{_TAG})?", re.A
)
_RFC_5424 = re.compile(r"(?:<\d{1,3}>)?1 (\d{4}-\S+|-) \S+ (\S+) \S+ (\S+) (?:- ?|(?=\[))\ufeff?")
_BOOKKEEPING = re.compile(r"^(?:\[(?:meta|timeQuality|origin) [^\]]*\] ?)+\ufeff?")
_UPTIME = re.compile(r"(?:<\d>)?\[ *\d{1,9}\.\d{3,9}\] ?")
_UNDATED_TAG = re.compile(r"(?:[\w.-]+ )?(kernel|[A-Za-z][\w./-]*(?=\[\d+\]))(?:\[\d+\])?: +")
CONTAINER_HEADER = re.compile(r"[a-z][\w.-]* +\| (?=\S)|(?P<stamp>\d\S+) std(?:out|err) [FP] ")
# A log server's or a spreadsheet's row: a few plain cells, such as the time and the host, and the message. A table
# of requests has a path, a method or a status among them, and may hold what a client wrote.
_CELL = (
    rf"(?:{ISO_STAMP}|{SYSLOG_STAMP}|[\d./]{{8,10}} [\d:]{{7,8}}"
    r'|(?!(?:GET|POST|HEAD|[1-5]\d\d)(?:[",;\t]|$))[\w.:@-]{0,64}+)'
)
_EXPORTED_ROW = re.compile(
    rf'(?P<before>(?:(?:"{_CELL}"|{_CELL})[,;\t]){{0,6}}+)"(?P<message>(?:[^"]++|"")++)"'
    rf'(?P<after>(?:[,;\t](?:"{_CELL}"|{_CELL})){{0,6}})'
)
_COLOUR = re.compile(r"(?:\x1b|#033)\[[\d;]*m")

# What a line's own format says about the program that wrote it.
_SIGNATURES = re.compile(
    r"(?P<nginx>\[[a-z]+\] \d+#\d+: )"
    r"|(?P<apache>\[\w*:[a-z]+\d?\] \[pid \d|\[[a-z]+\] \[client )"
    r"|(?P<postgres>(?:(?:[A-Z]{3,4} +)?\[\d+[\]-].{0,200}?|\S+ )?\b(?:LOG|FATAL|ERROR|WARNING|DETAIL|STATEMENT):  \S)"
)

_TIME_KEYS = ("ts", "time", "timestamp", "@timestamp", "start_time", "StartUTC", "time_iso8601", "time_local", "t")
_MESSAGE_KEYS = ("msg", "message", "Message", "@message", "event", "error", "err", "reason", "exception")


def parse_line(line: str) -> Record:
    """Never fails: a line of no known format is all message."""
    line = line.strip("\0\ufeff \t\r\n").replace("\xa0", " ")
    if '"' in line and (row := _EXPORTED_ROW.fullmatch(line)) and (record := _exported(row)):
        return record
    if "\x1b" in line or "#033" in line:
        line = _COLOUR.sub("", line)
    if ("|" in line or " std" in line) and (container := CONTAINER_HEADER.match(line)):
        outer = STAMP.match(line)
        return _body(outer and outer[0], "", line[container.end() :])
    if header := SYSLOG_HEADER.match(line):
        return _body(header["stamp"], header["program"] or "", line[header.end() :])
    if line.startswith(("<", "1 ")) and (header := _RFC_5424.match(line)):
        stamp, program, kind = (field if field != "-" else "" for field in header.groups())
        return _body(stamp or None, program, f"{kind} {_BOOKKEEPING.sub('', line[header.end() :])}".lstrip())
    return _body(None, "", line)


def _exported(row: re.Match[str]) -> Record | None:
    """The quotes are the table's. Left in place, they would pass the whole message off as a client's text."""
    cells, message = row["before"] + row["after"], row["message"].replace('""', '"')
    inner = _body(None, "", message) if _EXPORTED_ROW.fullmatch(message) else parse_line(message)
    stamp = _body(None, "", cells).stamp if cells else inner.stamp
    return inner._replace(stamp=stamp) if stamp else None


def _body(stamp: str | None, program: str, text: str) -> Record:
    """What follows a header, which may have a format and a stamp of its own."""
    if text[:1] == "{" and (fields := _json_object(text)):
        return journal_record(fields) if "MESSAGE" in fields else _structured(stamp, program, fields)
    text = text[: 8 * MAX_MESSAGE]
    if request := recognise(text):
        return Record(stamp or request.stamp, program, "", request)
    if uptime := _UPTIME.match(text):
        return Record(stamp, program or "kernel", text[uptime.end() :][:MAX_MESSAGE])
    stated = stated_time(stamp, text)
    if stamp is None and (found := STAMP.search(text, 0, 160)):
        stamp, text = found[0], f"{text[: found.start()].rstrip('[*')} {text[found.end() :].lstrip(']: ')}".lstrip()
    elif stamp is None and not stated and (column := epoch_column(text)):
        stamp, text = column
    stamp = stated or stamp
    if not program:
        if tag := _UNDATED_TAG.match(text):
            return _body(stamp, tag[1][:64], text[tag.end() :])
        if signature := _SIGNATURES.match(text):
            program = signature.lastgroup or ""
    return Record(stamp, program, text[:MAX_MESSAGE])


def _json_object(text: str) -> dict[str, Any] | None:
    if "NaN" in text or "Infinity" in text:  # They are no JSON, but Python's loggers write them.
        text = re.sub(r"-?\b(?:NaN|Infinity)(?=\s*[,}\]])", "null", text)
    return json_object(text)


def journal_record(fields: Mapping[str, Any]) -> Record:
    """An entry as `journalctl -o json` prints it."""
    microseconds = _journal_text(fields.get("__REALTIME_TIMESTAMP"))
    stamp = f"{microseconds[:-6]}.{microseconds[-6:]}" if microseconds else None
    program = _journal_text(fields.get("SYSLOG_IDENTIFIER") or fields.get("_COMM"))[:64]
    if program == "kernel" and fields.get("_TRANSPORT") != "kernel" and fields.get("_UID", "0") != "0":
        # Any user can sign a message "kernel". Only the fields with an underscore come from the journal itself.
        return Record(stamp, _journal_text(fields.get("_COMM"))[:64], "")
    message = _journal_text(fields.get("MESSAGE")).partition("\n")[0]
    if '"MESSAGE"' in message:  # An entry that quotes an entry is not read as one.
        return Record(stamp, program, message[:MAX_MESSAGE])
    return _body(stamp, program, _COLOUR.sub("", message))


def _journal_text(value: object) -> str:
    """A field is text, a list of bytes, a list of either where it is repeated, or null where it is too long."""
    if isinstance(value, list) and value:
        if all(isinstance(item, int) and 0 <= item < 256 for item in value):
            return bytes(value).decode(errors="replace")
        return _journal_text(value[0])
    return value if isinstance(value, str) else ""


def _structured(stamp: str | None, program: str, fields: Mapping[str, Any]) -> Record:
    """A program's own JSON. Only the fields that hold its words are read; the others may hold a client's."""
    for key in _TIME_KEYS:
        if stamp is None and key in fields:
            stamp = _json_stamp(fields[key])
    if isinstance(wrapped := fields.get("log"), str) and '"log"' not in wrapped:  # Docker's json-file
        inner = parse_line(wrapped)
        return inner._replace(stamp=stamp or inner.stamp)
    if request := request_in(fields):
        return Record(stamp or request.stamp, program, "", request)
    words = [value for key in _MESSAGE_KEYS if isinstance(value := fields.get(key), str)]
    return Record(stamp, program, ": ".join(words)[:MAX_MESSAGE])


def _json_stamp(value: object) -> str | None:
    if isinstance(value, dict):  # MongoDB
        value = value.get("$date")
    text = str(value)[:64]
    if epoch := re.fullmatch(r"(\d{10})\.?(\d*)", text, re.ASCII):  # seconds, or a finer unit
        return f"{epoch[1]}.{epoch[2] or 0}"
    found = STAMP.search(text)
    return found and found[0]
