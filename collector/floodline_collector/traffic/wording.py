"""What the terminal and the page both say of traffic."""

from typing import Any

NO_TRAFFIC = "No traffic was counted in this range. Agents send a count as each minute ends."
FROM_ADDRESSES = (
    "No agent protects exactly this prefix, so it is the sum of its listed addresses, and its peaks are upper bounds."
)

_SIZES = {"P": 1e15, "T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3}


def format_bytes(count: float) -> str:
    return next((f"{count / size:.1f} {name}B" for name, size in _SIZES.items() if count >= size), f"{count:.0f} B")


def format_packet_rate(rate: float) -> str:
    return f"{rate:.2g} pkt/s" if rate < 10 else f"{rate:,.0f} pkt/s"


def link_use(link: dict[str, Any]) -> str:
    """The 95th percentile of the busier direction, as a share of the capacity; empty where that is not known."""
    if not link["capacity_bits_per_second"] or link["p95_in_bits_per_second"] is None:
        return ""
    share = max(link["p95_in_bits_per_second"], link["p95_out_bits_per_second"]) / link["capacity_bits_per_second"]
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"
