"""The lines of a whole log file, plain or compressed."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from floodline_agent.logs.parse.formats import MAX_LINE
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Sighting
from floodline_common.text import count_of
from floodline_common.unpacking import BrokenPacking, encoding_of, open_input, why_unreadable

_NOT_LOGS = {
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\x4d\x3c\xb2\xa1|\xa1\xb2\x3c\x4d|\n\r\r\n": "a packet capture, not a log",
    rb'(?:\xef\xbb\xbf)?(?=[^\n]*\bcreated_at"?[:,;\r\n])(?=[^\n]*\btext"?[:,;\r\n])(?:\{|[\w",;]+\r?\n)': (
        "a file of posts, not a log"
    ),
}
_HEAD = 8192


def lines_of(tally: InputTally) -> Iterator[str]:
    """Without their newlines. The tally counts those that are not blank."""
    return chain.from_iterable(_stretches(tally))


def _stretches(tally: InputTally) -> Iterator[list[str]]:
    with open_input(tally.path, tally.progress) as source:
        try:
            head = source.peek(_HEAD)[:_HEAD]
            _refuse_other_kinds(tally.path, head)
            decoder = codecs.getincrementaldecoder(encoding_of(head))("replace")
            # A stray carriage return, which a client may send, must not begin a line.
            is_old_mac = b"\r" in head and b"\n" not in head
            unfinished = ""
            while data := source.read1(MAX_LINE):
                text = decoder.decode(data)
                lines = (text.replace("\r", "\n") if is_old_mac else text).split("\n")
                lines[0] = (unfinished + lines[0])[:MAX_LINE]
                unfinished = lines.pop()
                yield _counted(tally, lines)
            yield _counted(tally, [unfinished + decoder.decode(b"", final=True)])
        except BrokenPacking as error:
            if not tally.records:
                raise FloodlineError(f"{tally.path}: {error}") from None
            read = count_of(tally.records, "line")
            tally.notes.append(Sighting(f"the {error.packing} file is cut off or damaged: read the first {read}"))
    tally.progress(1)


def _counted(tally: InputTally, lines: list[str]) -> list[str]:
    tally.records += len(lines) - lines.count("") - sum(map(str.isspace, lines))
    return lines


def _refuse_other_kinds(path: Path, head: bytes) -> None:
    for signature, kind in _NOT_LOGS.items():
        if re.match(signature, head):
            raise FloodlineError(f"{path}: this is {kind}")
    if cause := why_unreadable(head):
        raise FloodlineError(f"{path}: this is {cause}" + ", not a log" * (":" not in cause))
