import bz2
import csv
import gzip
import lzma
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from floodline_agent.packets.columns import concatenate
from floodline_agent.packets.files import stream
from floodline_agent.packets.files.reader import read_capture
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.pcap import ETHERNET, pcap_header
from support.frames import MACS, rows_of

START = 1_700_000_000
FRAMES = [
    bytes(Ether(**MACS) / IP(src="192.0.2.1", dst="192.0.2.2") / UDP(sport=port, dport=9) / (b"x" * port))
    for port in range(1, 21)
]


def pcap(frames=FRAMES, order="<"):
    records = (
        struct.pack(f"{order}4I", START + index, 250_000, len(frame), len(frame)) + frame
        for index, frame in enumerate(frames)
    )
    header = struct.unpack("<IHHiIII", pcap_header(65535, ETHERNET))
    return struct.pack(f"{order}IHHiIII", *header) + b"".join(records)


def pcapng(frames=FRAMES, order="<", start=START):
    """Counts in 1/1024 s from an offset, as the format allows."""

    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(f"{order}II", kind, len(body) + 12) + body + struct.pack(f"{order}I", len(body) + 12)

    blocks = [
        block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack(f"{order}H2xIHHB3xHHq", 1, 0, 9, 1, 0x8A, 14, 8, start)),
        block(4, bytes(4)),
    ]
    for index, frame in enumerate(frames):
        blocks.append(block(6, struct.pack(f"{order}5I", 0, 0, index * 1024 + 256, len(frame), len(frame)) + frame))
    return b"".join(blocks)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("captures") / "a.pcap"

    def read(content):
        path.write_bytes(content)
        tally = InputTally(path, "packets")
        return rows_of(concatenate(list(read_capture(tally)))), tally

    return read


@pytest.mark.parametrize("chunk_bytes", [37, 1 << 20])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("container", [pcap, pcapng])
def test_every_container_gives_the_same_packets(read, monkeypatch, container, order, compress, chunk_bytes):
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    rows, tally = read(compress(container(order=order)))
    assert [(row.time, row.src_port, row.payload) for row in rows] == [
        (START + n + 0.25, n + 1, n + 1) for n in range(20)
    ]
    assert (tally.records, tally.first, tally.last, tally.notes) == (20, START + 0.25, START + 19.25, [])


@pytest.mark.parametrize("container", [pcap, pcapng])
def test_a_capture_of_a_capture_being_copied_has_only_its_own_frames(read, monkeypatch, container):
    monkeypatch.setattr(stream, "CHUNK_BYTES", 5000)
    frames = [*FRAMES, FRAMES[1] + container(FRAMES[:2]), *FRAMES, FRAMES[1] + container(FRAMES)] * 5
    rows, tally = read(container(frames))
    assert [row.src_port for row in rows] == [frame[35] for frame in frames]
    assert (tally.records, tally.notes) == (len(frames), [])


@pytest.mark.parametrize("container", [pcap, pcapng])
def test_a_capture_with_no_frames_is_no_error(read, container):
    rows, tally = read(container([]))
    assert (rows, tally.records, tally.notes) == ([], 0, [])


@pytest.mark.parametrize("container", [pcap, pcapng])
def test_a_cut_off_capture_is_read_up_to_the_cut(read, container):
    rows, tally = read(container()[:-9])
    assert (len(rows), tally.notes) == (19, ["cut off after 19 frames; analysed up to the cut"])


def test_cut_off_compression_loses_only_the_end(read):
    rows, tally = read(gzip.compress(pcap(), 0)[:-30])
    assert (len(rows), tally.notes) == (19, ["cut off after 19 frames; analysed up to the cut"])


@pytest.mark.parametrize("container", [pcap, pcapng])
def test_damage_ends_the_reading_with_a_note(read, container):
    rows, tally = read(container() + b"\xff" * 100)
    assert len(rows) == 20
    assert "damaged after 20 frames" in tally.notes[0]


def test_impossible_times_are_counted_and_skipped(read):
    rows, tally = read(pcapng(start=2**60) + pcapng(order=">") + pcapng(start=-(2**40)))
    assert (len(rows), tally.records, tally.skipped) == (20, 60, {"impossible timestamp": 40})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"May 22 02:00:00 web1 kernel: hello\n", "not a pcap or pcapng capture"),
        (b"\x04\x22\x4d\x18" + bytes(40), "compressed with lz4"),
        (b"\x1f\x8b" + bytes(40), "it cannot be read"),
        (pcap()[:10], "cut off inside its file header"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(read, content, cause):
    with pytest.raises(FloodlineError, match=rf"a\.pcap: .*{cause}"):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FloodlineError, match=r"gone\.pcap: No such file"):
        list(read_capture(InputTally(tmp_path / "gone.pcap", "packets")))


@given(st.sampled_from([pcap, pcapng]), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=6))
def test_a_corrupted_file_is_read_or_refused(read, container, changes):
    content = bytearray(container())
    for position, value in changes:
        content[position] = value
    try:
        rows, tally = read(content)
    except FloodlineError:
        return
    assert len(rows) + tally.skipped.total() == tally.records


def test_every_public_format_has_its_frame_count(shared_data):
    folder = shared_data / "packets" / "formats"
    entries = list(csv.DictReader((folder / "manifest.tsv").read_text().splitlines(), delimiter="\t"))
    assert entries
    for entry in entries:
        tally = InputTally(folder / entry["file"], "packets")
        packets = concatenate(list(read_capture(tally)))
        assert tally.records == int(entry["packets"]) == len(packets) + tally.skipped.total(), entry["file"]
        assert set(tally.skipped) <= {"not IP", "link type 253 is not supported"}, entry["file"]
        assert 47 not in packets.protocol, entry["file"]
