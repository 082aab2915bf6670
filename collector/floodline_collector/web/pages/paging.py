"""Long lists, a page at a time."""

import math
from dataclasses import dataclass

from starlette.requests import Request

from floodline_collector.web.queries import count_parameter
from floodline_common.text import count_of

PAGE_SIZE = 50


@dataclass(frozen=True)
class Pager:
    request: Request
    total: int

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / PAGE_SIZE))

    @property
    def number(self) -> int:
        return count_parameter(self.request, "page", 1, most=self.last)

    @property
    def skip(self) -> int:
        return (self.number - 1) * PAGE_SIZE

    def link(self, number: int) -> str:
        return f"?{self.request.url.include_query_params(page=number).query}"

    def range_text(self, noun: str, plural: str = "") -> str:
        shown = f"{self.skip + 1:,} to {min(self.skip + PAGE_SIZE, self.total):,} of " if self.last > 1 else ""
        return shown + count_of(self.total, noun, plural)
