"""What of a site's usual outlives a restart of the agent."""

from typing import Any, NamedTuple

import numpy as np

from floodline_agent.requests.columns import TEXT_FIELDS, Requests
from floodline_agent.requests.traits import BARE_QUERY, HELD_SECONDS, Traits

_MOST_ROWS, _LARGEST = 500, 1e15

Row = tuple[Any, ...]
"""A time, a status, whether it was held open, and TEXT_FIELDS. It has no query's value."""


class SavedUsual(NamedTuple):
    rate: float = 0
    history: float = 0
    # What its visitors met.
    served: tuple[float, ...] = (0, 0, 0, 0, 0)
    rows: tuple[Row, ...] = ()

    @classmethod
    def checked(cls, saved: Any) -> "SavedUsual":
        """From JSON. Raises ValueError or TypeError."""
        rate, history, (tried, failed, timed, log_seconds, watched), rows = saved
        rows = tuple((float(time), int(status), bool(held), *map(str, text)) for time, status, held, *text in rows)
        are_whole = all(0 <= row[1] < 1000 and len(row) == 3 + len(TEXT_FIELDS) for row in rows)
        are_counts = all(0 <= count < _LARGEST for count in (rate, history, tried, failed, timed, watched))
        if not (are_whole and are_counts and abs(log_seconds) <= 100 * timed):
            raise ValueError("a site's usual is damaged")
        return cls(rate, history, (tried, failed, timed, log_seconds, watched), rows[-_MOST_ROWS:])

    def requests(self) -> Requests:
        table = np.array(self.rows, object).reshape(-1, 3 + len(TEXT_FIELDS))
        durations = HELD_SECONDS * table[:, 2].astype(np.float32)
        return Requests(table[:, 0].astype(np.float64), table[:, 1].astype(np.int16), durations, table[:, 3:])


def rows_to_save(sample: Traits) -> tuple[Row, ...]:
    rows = sample[:: 1 + len(sample) // (_MOST_ROWS + 1)]
    queries = (name and ("?x" if name == BARE_QUERY else f"?{name}") for name in rows.parameter.tolist())
    texts = {"forwarded": rows.claimed, "host": [""] * len(rows), "target": map(str.__add__, rows.path, queries)}
    columns = (texts[name] if name in texts else getattr(rows, name) for name in TEXT_FIELDS)
    return tuple(zip(rows.time.tolist(), rows.status.tolist(), rows.was_held.tolist(), *columns, strict=True))
