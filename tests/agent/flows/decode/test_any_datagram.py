import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.elements import REVERSE, Element
from floodline_agent.flows.settings import FlowSettings
from support.flow_fuzzing import SEEDS, check
from support.flows import FIVE_TUPLE, NOW, ROUTER, VARIABLE, data, flow, ipfix, one_set, template

edits = st.lists(st.tuples(st.integers(0, 999), st.sampled_from([0, 1, 2, 4, 127, 128, 254, 255])), max_size=5)
elements = st.sampled_from([int(element) for element in Element if element < REVERSE])
fields = st.lists(st.tuples(elements, st.sampled_from([0, 1, 2, 3, 4, 8, 16, VARIABLE])), max_size=12)


@pytest.mark.parametrize("seed", SEEDS, ids=range(len(SEEDS)))
@given(changes=edits, length=st.none() | st.integers(0, 200))
def test_a_damaged_datagram_does_no_harm(seed, changes, length):
    payload = bytearray(seed)
    for position, value in changes:
        payload[position % len(payload)] = value
    check(bytes(payload[:length]))


@given(fields, st.binary(max_size=300))
def test_any_template_with_any_data_does_no_harm(extra, body):
    check(ipfix(template([(12, 4), (2, 1), (1, 2), *extra]), one_set(256, body)))


@given(st.lists(st.tuples(st.integers(1, 2**31), st.integers(40, 1500), st.binary(max_size=300)), max_size=20))
def test_counts_survive_a_round_trip(records):
    layout = (*FIVE_TUPLE[:4], (96, VARIABLE), *FIVE_TUPLE[4:])
    rows = [(*(row := flow(packets=packets, size=size))[:4], name, *row[4:8]) for packets, size, name in records]
    (export,) = FlowDecoder(FlowSettings()).decode([(NOW, ROUTER, ipfix(template(layout), data(rows, layout)))])
    assert export.flows[["packets", "length"]].tolist() == [record[:2] for record in records]
