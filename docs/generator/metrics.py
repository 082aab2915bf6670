"""Metrics, as a collector with an empty store gives them."""

from contextlib import closing

from floodline_collector.settings import CollectorSettings
from floodline_collector.store import open_store
from floodline_collector.web.monitoring import StoreMetrics
from floodline_collector.web.site import Site

from .markdown import as_code, document, table


def page() -> str:
    with closing(open_store(":memory:")) as store:
        families = list(StoreMetrics(Site(store, CollectorSettings())).collect())
    rows = [
        (
            f"`{family.name}_total`" if family.type == "counter" else f"`{family.name}`",
            as_code(vars(family)["_labelnames"]),
            family.documentation,
        )
        for family in families
    ]
    return document(
        "Metrics",
        "`/metrics` gives these, and Prometheus's usual `process_` metrics. Those that end in `_total` are counters,"
        " and the rest are gauges. What has no data has no sample, so alert on `absent()` as well as on values.",
        table(["Metric", "Labels", "Meaning"], rows),
    )
