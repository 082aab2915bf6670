"""Finds records without a loop. Each record's length leads to the next, so a guess at all of them can be proved."""

import numpy as np

from floodline_agent.packets.decode.frames import Offsets

_WEEDINGS = 4


def follow_chain(position: int, guesses: Offsets, ends: Offsets, size: int) -> tuple[Offsets, int]:
    """The guesses that form an unbroken chain of whole records from `position`, and where that chain ends.

    `guesses` are in rising order, and `ends` are where they would end. The caller's loop takes over from the result.
    """
    for weeding in range(_WEEDINGS + 1):
        linked = guesses[1:] == ends[:-1]
        if linked.all() or weeding == _WEEDINGS:
            break
        # Bytes inside a frame can look like a record, but hardly ever does another record lead to them.
        led_to = np.zeros(size + 1, np.bool_)
        led_to[np.minimum(ends, size)] = led_to[position] = True
        kept = led_to[guesses]
        guesses, ends = guesses[kept], ends[kept]
    proved = (guesses == np.concatenate(([position], ends[:-1]))) & (ends <= size) & (ends > guesses)
    count = len(guesses) if proved.all() else int(proved.argmin())
    return guesses[:count], int(ends[count - 1]) if count else position
