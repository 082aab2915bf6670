"""Tokens, addresses and identity files as people type and damage them."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline_agent.uplink.identity import IDENTITY_FILE, load_identity
from floodline_common.errors import FloodlineError
from floodline_proto.addresses import parse_address
from floodline_proto.link import decode_token, encode_token, in_ranges, to_ranges
from floodline_proto.v1.uplink_pb2 import Token

TOKEN = Token(collectors=["192.0.2.1:7469"], authority=bytes(range(256)), certificate=b"c", key=b"k")
TEXT = encode_token(TOKEN)


@pytest.mark.parametrize("pasted", [TEXT, f" {TEXT}\r\n", f'"{TEXT}"', "\n  ".join(textwrap.wrap(TEXT, 72))])
def test_a_token_survives_pasting(pasted):
    assert decode_token(pasted) == TOKEN


@given(st.integers(0, len(TEXT) - 2), st.text(max_size=3))
def test_a_damaged_token_is_refused_in_words(position, ending):
    with pytest.raises(FloodlineError, match="token"):
        decode_token(TEXT[:position] + ending)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" Collector.Example.net ", "collector.example.net:7469"),
        ("192.0.2.1:443", "192.0.2.1:443"),
        ("2001:DB8::1", "[2001:db8::1]:7469"),
        ("[2001:db8::1]:80", "[2001:db8::1]:80"),
    ],
)
def test_addresses(typed, meant):
    assert parse_address(typed) == meant


@pytest.mark.parametrize("typed", ["", "7469", "https://host", "host:99999", "unix:/run/x", "a b"])
def test_what_is_no_address(typed):
    with pytest.raises(ValueError, match="is not an address"):
        parse_address(typed)


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", b'{"version": 1}', b'{"version": 2}'])
def test_a_damaged_identity_says_how_to_mend_it(tmp_path, content):
    (tmp_path / IDENTITY_FILE).write_bytes(content)
    with pytest.raises(FloodlineError, match=r"identity\.json.*floodline-agent enroll"):
        load_identity(tmp_path)


@given(st.lists(st.integers(1, 40)))
def test_ranges_hold_exactly_their_numbers(numbers):
    ranges = to_ranges(numbers)
    assert {number for number in range(42) if in_ranges(number, ranges)} == set(numbers)
