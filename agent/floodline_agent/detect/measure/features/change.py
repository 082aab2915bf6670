"""How much: a candidate against its link and against its target's own past. These are forest B's own features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CHANGE_FEATURES = ("link_share", "has_past", "times_usual", "times_peak", "times_usual_bits", "regular_share")


@dataclass(frozen=True, slots=True)
class Past:
    """What was usual for each candidate's class and address. Where `is_known` is false the rates mean nothing."""

    is_known: NDArray[np.bool_]
    # Learnt for long enough to convict or to acquit by.
    is_trusted: NDArray[np.bool_]
    packets_per_second: NDArray[np.float64]
    # The highest that earlier days saw at this time of day.
    peak_packets_per_second: NDArray[np.float64]
    # Of all the address's classes.
    bits_per_second: NDArray[np.float64]
    # Of the candidate's packets, from sources that sent to this address before.
    regular_share: NDArray[np.float64]


def change_features(
    packets: NDArray[np.floating], bits: NDArray[np.floating], past: Past, link: float | NDArray[np.float64]
) -> NDArray[np.float32]:
    """One column for each of CHANGE_FEATURES, from each candidate's rates. A `link` of 0 is one of unknown size."""
    usual = (past.packets_per_second, past.peak_packets_per_second, past.bits_per_second / 1000)
    times = np.log2(np.array([packets, packets, bits / 1000]) / (np.array(usual) + 1)) * past.is_known
    link_share = bits / np.where(link, link, np.inf)
    # Senders on probation are noted too, but are no regulars until their traffic has been learnt.
    regular = past.regular_share * past.is_known * (past.peak_packets_per_second > 0)
    return np.array([link_share, past.is_known, *times, regular], np.float32).T
