"""How much of a file's traffic `--protect` leaves out, and where that goes."""

from collections import Counter
from collections.abc import Iterable, Iterator

from floodline_agent.packets.columns import NetworkSet, Packets, address_text
from floodline_common.inputs import InputTally

_SAMPLE, _MOST_ADDRESSES, _NAMED = 200, 10_000, 3
_SMALL_SHARE = 0.05


def noting_outsiders(batches: Iterable[Packets], protected: NetworkSet, tally: InputTally) -> Iterator[Packets]:
    """Passes the batches on, and then tells the tally if next to nothing in them was protected."""
    total = matched = 0.0
    elsewhere: Counter[tuple[int, int]] = Counter()
    for packets in batches:
        inside = protected.contains(packets.dst_hi, packets.dst_lo) | protected.contains(packets.src_hi, packets.src_lo)
        total += float(packets.weight.sum())
        matched += float(packets.weight[inside].sum())
        if matched < _SMALL_SHARE * total:
            some = packets.take(~inside).take(slice(None, None, step := len(packets) // _SAMPLE + 1))
            for hi, lo, weight in zip(some.dst_hi.tolist(), some.dst_lo.tolist(), some.weight.tolist(), strict=True):
                elsewhere[hi, lo] += round(weight * step)
            if len(elsewhere) > _MOST_ADDRESSES:
                elsewhere = Counter(dict(elsewhere.most_common(_MOST_ADDRESSES // 2)))
        yield packets
    if matched < _SMALL_SHARE * total:
        busiest = ", ".join(address_text(*address) for address, _ in elsewhere.most_common(_NAMED))
        share = f"only {matched / total:.1%} of the traffic" if matched else "nothing"
        (tally.notes if matched else tally.doubts).append(
            f"{share} matched --protect; the busiest other destinations are {busiest}."
            " Name your addresses as they appear in the file (behind NAT, the private ones), or leave --protect out"
        )
