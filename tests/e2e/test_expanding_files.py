"""Compressed files that expand without end, of every kind of input."""

import bz2
import gzip
import lzma
import os
import threading
from contextlib import suppress

import pytest

from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sources.files import read_flows
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.offline import read_records
from floodline_agent.packets.files.reader import read_capture
from floodline_collector.social.imports.files import read_posts
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.pcap import RAW_IP, pcap_header
from floodline_common.unpacking import zstd

READERS = {
    "packets": lambda tally: list(read_capture(tally)),
    "flows": lambda tally: list(read_flows([tally], FlowSettings())),
    "logs": lambda tally: list(read_records(tally, LogSettings(), None)),
    "posts": read_posts,
}
POST = b'{"created_at": "2026-09-21T14:00:00Z", "text": "down"}\n'
# A proper start, and then what each reader would pass over for ever.
CAPTURE = pcap_header(65535, RAW_IP), bytes(8) + (60_000).to_bytes(4, "little") * 2 + bytes(60_000)
BOMBS = {"packets": CAPTURE, "flows": CAPTURE, "logs": (b"a line\n", b" " * 60_000), "posts": (POST, b" " * 60_000)}


def bomb(kind, pack=gzip.compress):
    start, filler = BOMBS[kind]
    return pack(start) + pack(filler * 100) * 12


def write_slowly(path, data):
    with suppress(BrokenPipeError), path.open("wb", buffering=0) as pipe:
        pipe.write(data[:1])
        pipe.write(data[1:])


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
@pytest.mark.parametrize("kind", READERS)
def test_a_file_that_expands_without_end_is_refused(tmp_path, kind, pack):
    (path := tmp_path / "input").write_bytes(bomb(kind, pack))
    with pytest.raises(FloodlineError, match=r"input: this \w+ file expands to more than [\d,]+ times its size"):
        READERS[kind](InputTally(path, kind))


@pytest.mark.parametrize("kind", ["packets", "logs", "posts"])
def test_so_is_a_pipe(tmp_path, kind):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=write_slowly, args=(path, bomb(kind)), daemon=True).start()
    with pytest.raises(FloodlineError, match="more than 500 times"):
        READERS[kind](InputTally(path, kind))


def test_an_honest_start_does_not_pay_for_a_bomb_after_it(tmp_path):
    honest = b"".join(b"line %d\n" % number**5 for number in range(20_000))
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(honest) + gzip.compress(b"\n" * 2_000_000) * 20)
    with pytest.raises(FloodlineError, match="expands"):
        READERS["logs"](InputTally(path, "logs"))


def test_a_bomb_is_refused_before_any_line_of_it_is_parsed(tmp_path):
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(b"a\n" * 5_000_000) * 10)
    with pytest.raises(FloodlineError, match="expands"):
        next(read_records(InputTally(path, "logs"), LogSettings(), None))


def test_a_log_of_one_line_over_and_over_is_read(tmp_path):
    line = b"2026-09-21T14:00:00Z host kernel: TCP: Possible SYN flooding on port 80. Sending cookies.\n"
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(line * 80_000))
    assert len(READERS["logs"](InputTally(path, "logs"))) == 80_000


def test_compressed_posts_are_read_up_to_a_cut(tmp_path):
    posts = b"".join(POST.replace(b"down", b"down %d" % number**3) for number in range(5000))
    (path := tmp_path / "posts.gz").write_bytes(gzip.compress(posts)[:-2000])
    assert 4000 < len(read_posts(tally := InputTally(path, "posts"))) < 5000
    assert "cut off" in tally.notes[0]
