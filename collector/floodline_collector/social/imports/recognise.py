"""Tells an export of posts from a log that is written as JSON or CSV, by the names of its fields."""

import re

from floodline_collector.social.imports.fields import AUTHOR, Columns
from floodline_common.tables import field_name, find_header, first_table, json_keys

_ONLY_IN_LOGS = re.compile(
    r"(?:log)?level|severity|logger|facility|pid|host(?:name)?|syslog\w+|realtimetimestamp|program|caller"
    r"|remote(?:addr|ip)|(?:src|dst|dest)(?:ip|port)?|requestmethod|requesturi|statuscode|responsecode"
)
_USUAL_IN_LOGS = re.compile(r"message|msg|log|event|device|status|action|method|clientip|\w*status")


def field_names(lines: list[str], columns: Columns) -> list[str]:
    """Empty unless the text is JSON, or a table with a header."""
    if keys := json_keys("\n".join(lines)):
        return keys
    header = find_header(lines, columns.fit) or first_table(lines)
    return header.names if header else []


def are_of_posts(names: list[str], columns: Columns) -> bool:
    if not columns.fit(names):
        return False
    plain, (times, texts) = set(map(field_name, names)), columns.among(names)
    if columns.text or columns.time or (times[0] == "createdat" and "text" in texts):
        return True
    if are_of_a_log(names):
        return False
    return texts[:1] != ("message",) or bool(plain.intersection(AUTHOR))


def are_of_a_log(names: list[str]) -> bool:
    return any(_ONLY_IN_LOGS.fullmatch(field_name(name)) for name in names)


def may_be_of_a_log(names: list[str]) -> bool:
    return not names or are_of_a_log(names) or any(_USUAL_IN_LOGS.fullmatch(field_name(name)) for name in names)
