"""The peaks that an analysis names."""

from collections import Counter
from ipaddress import ip_network
from pathlib import Path

import numpy as np
import pytest

from floodline_agent.packets.columns import IPV4_MAPPED, NetworkSet, Packets, address_text
from floodline_agent.traffic.peaks import noting_peaks
from floodline_common.inputs import InputTally


@pytest.mark.parametrize("batch", [97, 5000])
@pytest.mark.parametrize(("protect", "addresses"), [([], 64), (["0.0.0.0/28"], 16)])
def test_peaks_are_exact_however_the_rows_are_batched(batch, protect, addresses):
    random, packets = np.random.default_rng(1), Packets.zeros(5000)
    packets.time[:] = 1_800_000_000 + np.linspace(0, 9, 5000) + random.random(5000)
    packets.dst_lo[:] = IPV4_MAPPED + random.integers(64, size=5000)
    packets.weight[:], packets.length[:] = random.integers(1, 1000, 5000), 100
    counts = Counter()
    for time, address, weight in zip(packets.time, packets.dst_lo.tolist(), packets.weight.tolist(), strict=True):
        counts[address_text(0, address), (time - packets.time[0]) // 1] += weight * (address - IPV4_MAPPED < addresses)
    expected = {address: (count, 800 * count) for (address, _), count in reversed(counts.most_common())}

    tally = InputTally(Path("capture"), "packets")
    batches = [packets.take(slice(start, start + batch)) for start in range(0, 5000, batch)]
    assert len(list(noting_peaks(batches, NetworkSet(map(ip_network, protect)), tally))) == len(batches)
    for address in sorted(expected, key=expected.get)[-3:]:
        assert tally.peaks[address] == expected[address]
