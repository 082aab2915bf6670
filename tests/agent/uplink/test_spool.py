from contextlib import ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline_agent.uplink.segment import Record, decode_records, encode_header, encode_record
from floodline_agent.uplink.spool import Spool
from floodline_common.errors import FloodlineError


@pytest.fixture
def open_spool():
    with ExitStack() as spools:
        yield lambda *arguments: spools.enter_context(closing(Spool(*arguments)))


def record(sequence, size=100):
    return Record(sequence, 0.0, 1.0, bytes([sequence % 200]) * size)


def drain(spool, max_reports=10):
    order = []
    while batch := spool.newest(max_reports, 10_000):
        sequences = [item.sequence for item in batch.records]
        spool.acknowledge(batch, sequences)
        order += reversed(sequences)
    return order


def test_reports_outlive_the_process_and_leave_newest_first(open_spool, tmp_path):
    first = open_spool(tmp_path, 100_000, "boot")
    for sequence in range(1, 201):
        first.add(record(sequence), notable=sequence % 7 == 0)
    first.close()
    second = open_spool(tmp_path, 100_000, "boot")
    second.add(record(1), notable=False)
    assert len(second) == 201
    assert second.epoch != first.epoch
    assert drain(second) == [1, *range(200, 0, -1)]
    assert [path.name for path in tmp_path.iterdir()] == ["lock"]


def test_a_steady_flow_of_new_reports_does_not_starve_an_earlier_run(open_spool, tmp_path):
    first = open_spool(tmp_path, 100_000, "boot")
    for sequence in range(1, 31):
        first.add(record(sequence), notable=False)
    first.close()
    second, epochs = open_spool(tmp_path, 100_000, "boot"), []
    for sequence in range(1, 8):
        second.add(record(sequence), notable=False)
        batch = second.newest(10, 10_000)
        second.acknowledge(batch, batch.segments)
        epochs.append(batch.epoch)
    assert epochs == [second.epoch, first.epoch] * 3 + [second.epoch]
    assert len(second) == 0


def test_only_what_is_acknowledged_leaves(open_spool, tmp_path):
    spool = open_spool(tmp_path, 100_000, "boot")
    for sequence in range(1, 6):
        spool.add(record(sequence), notable=False)
    batch = spool.newest(10, 10_000)
    spool.add(record(6), notable=False)
    spool.acknowledge(batch, [1, 2, 2, 5])
    assert drain(spool) == [6, 4, 3]


def test_a_full_spool_drops_quiet_reports_first_and_counts_them(open_spool, tmp_path):
    spool = open_spool(tmp_path, 100_000, "boot")
    for sequence in range(1, 3001):
        spool.add(record(sequence), notable=sequence <= 300)
        assert sequence % 100 or sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000
    kept = drain(spool, 100)
    assert spool.dropped == 3000 - len(kept) > 2000
    assert set(kept) >= {*range(1, 301), *range(2800, 3001)}


def test_a_spool_full_of_attacks_keeps_the_newest_and_the_present(open_spool, tmp_path):
    spool = open_spool(tmp_path, 100_000, "boot")
    for sequence in range(1, 2002):
        spool.add(record(sequence), notable=sequence <= 2000)
    in_flight = spool.newest(1, 10_000)
    assert [item.sequence for item in in_flight.records] == [2001]
    kept = drain(spool, 100)
    assert kept == list(range(2001, 2001 - len(kept), -1))
    assert spool.dropped == 2001 - len(kept)


def test_files_removed_under_a_running_agent_are_counted(open_spool, tmp_path):
    spool = open_spool(tmp_path, 100_000, "boot")
    spool.add(record(1), notable=False)
    next(tmp_path.glob("*.quiet")).unlink()
    spool.add(record(2), notable=False)
    assert (drain(spool), spool.dropped, len(spool)) == ([2], 1, 0)


def test_a_newer_format_is_left_alone(open_spool, tmp_path):
    newer = tmp_path / "1-0123456789-1.quiet"
    newer.write_bytes(b"FLSPOOL2 and more")
    assert len(open_spool(tmp_path, 100_000, "boot")) == 0
    assert newer.exists()


def test_two_agents_cannot_share_a_folder(open_spool, tmp_path):
    spool = open_spool(tmp_path, 100_000, "boot")
    with pytest.raises(FloodlineError, match="another running agent"):
        open_spool(tmp_path, 100_000, "boot")
    spool.close()


@given(st.integers(0, 1363), st.binary(min_size=1, max_size=100), st.booleans())
def test_damage_costs_only_the_records_that_it_touches(position, noise, cut):
    records, header = [record(sequence, 96) for sequence in range(1, 11)], encode_header("boot")
    content = header + b"".join(map(encode_record, records))
    damaged = content[:position] + noise + (b"" if cut else content[position + len(noise) :])
    found = [item for item in decode_records(damaged) if item]
    assert found == [item for item in records if encode_record(item) in damaged]
