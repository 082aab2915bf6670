"""Text for people to read."""


def printable(text: str) -> str:
    """A stranger's text on one line, with nothing in it that a terminal would obey."""
    return "".join(char if char.isprintable() else _stand_in(char) for char in text)


def _stand_in(char: str) -> str:
    return " " if char.isspace() else "\ufffd"


def count_of(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_bit_rate(bits_per_second: float) -> str:
    for size, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if bits_per_second >= size:
            return f"{bits_per_second / size:.1f} {prefix}bit/s"
    return f"{bits_per_second:.0f} bit/s"
