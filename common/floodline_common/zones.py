"""Time zones, as people name them."""

import re
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

# Hours from UTC.
ZONE_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "MET": 1, "CEST": 2, "MEST": 2, "EET": 2, "EEST": 3,
    "MSK": 3, "ICT": 7, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "PDT": -7, "PST": -8, "BST": 1, "CST": -6, "MST": -7,
}  # fmt: skip
AMBIGUOUS_ZONES = {"BST", "CST", "MST"}
"""These have other common meanings: CST is China's time too."""


def parse_zone(text: str) -> tzinfo:
    """A time zone from a name such as Europe/Oslo or UTC, or an offset such as +02:00."""
    text = text.strip()
    try:
        if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?|UTC|GMT|Z", text, re.IGNORECASE):
            spelled = f"{offset[1] or '+'}{offset[2] or '':0>2}{offset[3] or '00'}"
            return datetime.strptime(spelled, "%z").timetz().tzinfo or ZoneInfo("UTC")
        return ZoneInfo(text)
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise ValueError(f"{text!r} is not a time zone such as Europe/Oslo, UTC or +02:00") from None
