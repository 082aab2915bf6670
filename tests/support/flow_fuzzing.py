"""What must hold for any datagram. For a coverage-guided run, with atheris installed:

cd tests && python -m support.flow_fuzzing -max_total_time=60 -timeout=5 -rss_limit_mb=1000
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.exporter_cache import ExporterCache
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.views import Views
from support import flows

_FRAME = bytes.fromhex("0200000000020200000000010800450005780001000040110000c6120001cb00710a003503e705640000")
_RICH = (*flows.FIVE_TUPLE, (22, 4), (21, 4), (82, flows.VARIABLE), (48, 1), (2, 4, 29305), (1, 4, 29305))
_SCOPED = ((48, 1), (305, 4), (306, 4), (160, 8))
_TOTALS = (*flows.FIVE_TUPLE[:5], (86, 4), (85, 4), (152, 8), (323, 8), (233, 1), (311, 4))
_SECTION = ((312, 2), (315, flows.VARIABLE))
SEEDS = (
    flows.netflow5(2, sampling=100),
    flows.netflow9(flows.template(version=9), flows.data([flows.flow()])),
    flows.netflow9(flows.options_template(_SCOPED, version=9), flows.data([(1, 1, 9, 5)], _SCOPED, 300)),
    flows.ipfix(
        flows.options_template(_SCOPED),
        flows.data([(1, 1, 9, flows.NOW * 1000 - 9000)], _SCOPED, 300),
        flows.template(_RICH),
        flows.data([(*flows.flow()[:8], 1000, 8000, b"eth0", 1, 2, 200)], _RICH),
    ),
    flows.ipfix(flows.template(_SECTION), flows.data([(1414, _FRAME)], _SECTION)),
    flows.message(_TOTALS, *[(*flows.flow()[:5], n, 99 * n, *flows.flow(end=flows.NOW + n)[8:], 2, 0) for n in (5, 9)]),
    flows.sflow(flows.raw_header(_FRAME, 1418), flows.summary("198.18.0.1", flows.TARGET, 60, 6, 1, 2, 2)),
    flows.sflow(flows.summary("2001:2::1", "2001:db8::1", 99, 17, 1, 2, 0), expanded=True, drops=3),
    flows.interface_counters({1: 1e9, 2: 1e10}),
    flows.ipfix(flows.template(), flows.data([flows.flow()]), flows.data([flows.flow()])) * 2,
)


def check(payload):
    decoder, views = FlowDecoder(FlowSettings()), Views(max_delay=60)
    with warnings.catch_warnings(action="error"):
        (export,) = decoder.decode([(flows.NOW, flows.ROUTER, payload)] * 2)
        assert export.counts.datagrams or export.counts.skipped
        assert len(export.flows) + len(export.samples) <= 2 * export.counts.records <= 4 * len(payload)
        assert (export.flows["start"] <= export.flows["end"]).all()
        views.add(export, flows.NOW)
        for rows in (rows for played in views.advance(flows.NOW + 30) for rows in played.batches):
            assert (np.diff(rows.time) >= 0).all()
            assert (np.isfinite(rows.weight) & (rows.weight > 0)).all()
    saved = decoder.cache.dump()
    assert ExporterCache.load(saved).dump() == saved


if __name__ == "__main__":
    import atheris

    for name, module in list(sys.modules.items()):
        if name.startswith("floodline_agent.flows."):
            members = [member for member in vars(module).values() if getattr(member, "__module__", "") == name]
            for function in (f for member in members for f in (member, *getattr(member, "__dict__", {}).values())):
                if hasattr(function, "__code__") and function.__code__.co_filename == module.__file__:
                    atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
