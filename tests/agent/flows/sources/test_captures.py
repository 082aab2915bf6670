import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import GRE, CookedLinux, CookedLinuxV2, Dot1Q, Ether
from scapy.utils import wrpcap

from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sources.captures import CUT_OFF, INCOMPLETE, read_datagrams
from floodline_agent.flows.sources.files import read_flows
from floodline_common.inputs import InputTally
from support.flows import NOW, ROUTER, netflow5

ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
PAYLOAD = netflow5(70)
EXPORT = UDP(sport=50_000, dport=2055) / PAYLOAD
OVER_IPV4 = IP(src=ROUTER, dst="192.0.2.200") / EXPORT
FRAGMENTS = {
    ROUTER: fragment(OVER_IPV4, 1480),
    "2001:db8::1": fragment6(IPv6(src="2001:db8::1", dst="2001:db8::2") / IPv6ExtHdrFragment(id=7) / EXPORT, 1280),
}


def capture(folder, frames):
    for frame in frames:
        frame.time = NOW
    wrpcap(str(folder / "a.pcap"), frames)
    return InputTally(folder / "a.pcap", "flows")


@pytest.mark.parametrize(
    "link",
    [
        *(ETHERNET, ETHERNET / Dot1Q() / Dot1Q(), CookedLinux(), CookedLinuxV2()),
        ETHERNET / IP(src="10.0.0.1", dst="10.0.0.2") / GRE(),
    ],
    ids=("ethernet", "tagged", "cooked", "cooked v2", "mirrored"),
)
def test_a_datagram_comes_with_its_time_and_sender(tmp_path, link):
    assert list(read_datagrams(capture(tmp_path, [link / OVER_IPV4]))) == [(NOW, ROUTER, PAYLOAD)]


@pytest.mark.parametrize("sender", FRAGMENTS)
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 0, 1)])
def test_fragments_are_put_together(tmp_path, sender, order):
    tally = capture(tmp_path, [ETHERNET / FRAGMENTS[sender][number] for number in order])
    assert (list(read_datagrams(tally)), tally.skipped) == ([(NOW, sender, PAYLOAD)], {})


@pytest.mark.parametrize(
    ("frame", "cause"), [(FRAGMENTS[ROUTER][0], INCOMPLETE), (IP(bytes(OVER_IPV4)[:96]), CUT_OFF)], ids=("lost", "cut")
)
def test_an_export_that_was_not_captured_whole_is_counted_with_its_cause(tmp_path, frame, cause):
    frame = frame.copy()
    frame.wirelen = frame.len or len(frame)
    tally = capture(tmp_path, [frame])
    assert (list(read_flows([tally], FlowSettings())), tally.skipped) == ([], {cause: 1})


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2, 8191]), st.booleans(), st.binary(max_size=24)), max_size=6))
def test_any_fragments_do_no_harm(tmp_path_factory, pieces):
    frames = [IP(src=ROUTER, dst=ROUTER, proto=17, frag=at, flags=int(more)) / data for at, more, data in pieces]
    datagrams = read_datagrams(capture(tmp_path_factory.mktemp("any"), [*frames, OVER_IPV4]))
    assert list(datagrams)[-1] == (NOW, ROUTER, PAYLOAD)
