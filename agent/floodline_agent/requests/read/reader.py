"""Reads the requests of one log, which it expects to be in the format of its earlier lines."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from floodline_agent.requests.columns import Requests
from floodline_agent.requests.read.built_in import recognise
from floodline_agent.requests.read.format_strings import layout_of
from floodline_agent.requests.read.layout import Layout, Request, Row, read_as
from floodline_agent.requests.read.named_fields import w3c_layout

_W3C_HEADER = "#Fields:"
_W3C_REMARKS = ("#Software:", "#Version:", "#Date:", _W3C_HEADER)


class Pile:
    """Requests that were read a line at a time, until they are wanted as columns."""

    def __init__(self) -> None:
        self._by_layout: defaultdict[Layout, tuple[list[Row], list[float]]] = defaultdict(lambda: ([], []))
        self.count = 0

    def add(self, request: Request, time: float) -> None:
        rows, times = self._by_layout[request.layout]
        rows.append(request.row)
        times.append(time)
        self.count += 1

    def take(self) -> list[Requests]:
        blocks = [layout.requests(rows, times) for layout, (rows, times) in self._by_layout.items()]
        self._by_layout.clear()
        self.count = 0
        return blocks


class AccessReader:
    def __init__(self, formats: Sequence[str] = ()) -> None:
        """`formats` are the servers' own format strings, which are tried before the built-in ones."""
        self._given = [layout_of(text) for text in formats]
        self._layout: Layout | None = None

    def line(self, line: str) -> Request | None:
        """The request in a line of the log's own format, or of a given one."""
        if line.startswith(_W3C_HEADER):
            self._layout = w3c_layout(line.removeprefix(_W3C_HEADER))
            return None
        for layout in self._given:
            if request := read_as(layout, line):
                self._layout = layout
                return request
        return read_as(self._layout, line) if self._layout else None

    def expect(self, layout: Layout, line: str) -> None:
        """Later lines are first tried as this one, unless it was wrapped in syslog's header or the like."""
        # Pairs of logfmt are found behind a header too, but the header's time is not.
        if (request := read_as(layout, line)) and request.stamp:
            self._layout = layout

    def block(self, lines: Sequence[str], time_of: Callable[[str], float | None]) -> tuple[list[Requests], list[str]]:
        """The requests in the log's own format, and the other lines."""
        blocks: list[Requests] = []
        others: list[str] = []
        remarks = [place for place, line in enumerate(lines) if line[:1] == "#" and line.startswith(_W3C_REMARKS)]
        for start, stop in zip([-1, *remarks], [*remarks, len(lines)], strict=True):
            if start >= 0:
                self.line(lines[start])
            if stretch := lines[start + 1 : stop]:
                self._read(stretch, time_of, blocks, others)
        return blocks, others

    def _read(
        self, lines: Sequence[str], time_of: Callable[[str], float | None], blocks: list[Requests], others: list[str]
    ) -> None:
        for line in (lines[len(lines) // 2], lines[0], lines[-1]):
            if request := self.line(line) or recognise(line):
                layout = self._layout = request.layout
                break
        else:
            others += lines
            return
        found = layout.rows(lines)
        rows = list(filter(None, found))
        stamps = layout.stamps(rows)
        moments = {stamp: time_of(stamp) for stamp in dict.fromkeys(stamps)}
        if None in moments.values():
            # A line at a time, a stamp may be found elsewhere, or its lack be counted.
            others += lines
            return
        if len(rows) < len(lines):
            others += [line for line, row in zip(lines, found, strict=True) if not row]
        blocks.append(layout.requests(rows, [moments[stamp] or 0 for stamp in stamps]))
