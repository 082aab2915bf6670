"""Requests as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ids = NDArray[np.int64]
Texts = NDArray[np.object_]

TEXT_FIELDS = ("client", "forwarded", "host", "method", "target", "referrer", "agent", "size")
"""A field that the format lacks is empty. One that the request lacked is ABSENT, as servers write it."""
ABSENT = "-"

# 499 is nginx's word, and 460 that of AWS, for a client that gave up waiting.
FAILURES = frozenset({408, 429, 460, 499, *range(500, 600)})
_IS_FAILURE = np.isin(np.arange(1000), list(FAILURES))


def is_failure(status: NDArray[np.int16]) -> Mask:
    return _IS_FAILURE[status]


@dataclass
class Columns:
    """Arrays of one length, with a row for each request."""

    time: NDArray[np.float64]
    status: NDArray[np.int16]

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass
class Requests(Columns):
    """As the log has them. Most are only ever counted, so their text is left as it is."""

    # Seconds; NaN where the log does not say.
    duration: NDArray[np.float32]
    # A column for each of TEXT_FIELDS.
    text: Texts

    def field(self, name: str) -> list[str]:
        values: list[str] = self.text[:, TEXT_FIELDS.index(name)].tolist()
        return values

    def in_order(self) -> "Requests":
        return self[np.argsort(self.time, kind="stable")] if (np.diff(self.time) < 0).any() else self
