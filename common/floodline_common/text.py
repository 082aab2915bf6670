"""Text for people to read."""

import re

_PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3}


def printable(text: str) -> str:
    """A stranger's text on one line, with nothing in it that a terminal would obey."""
    return "".join(char if char.isprintable() else _stand_in(char) for char in text)


def _stand_in(char: str) -> str:
    return " " if char.isspace() else "\ufffd"


def count_of(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_bit_rate(bits_per_second: float) -> str:
    for prefix, size in _PREFIXES.items():
        if bits_per_second >= size:
            return f"{bits_per_second / size:.1f} {prefix}bit/s"
    return f"{bits_per_second:.0f} bit/s"


def parse_bit_rate(text: str) -> float:
    """Bits a second, from a link's speed such as 100M or 2.5 Gbit/s. A capital B would be bytes, so it is refused."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *([kmgtKMGT]?)(?:bps|b/s|bit(?:/s)?)?", text.strip())
    sizes = {prefix.upper(): size for prefix, size in _PREFIXES.items()}
    # A bare 100 is surely meant as megabits.
    if not match or (rate := float(match[1]) * sizes.get(match[2].upper(), 1)) < 64e3:
        raise ValueError(f"{text!r} is not a link's speed in bits a second, such as 100M or 10G")
    return rate
