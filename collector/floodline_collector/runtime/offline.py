"""File analysis: the evidence goes into a store and through the engine, just as an agent's would."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from itertools import islice

from floodline_agent.offline import FileOptions
from floodline_collector.incidents.engine import Engine
from floodline_collector.model.incident import Incident
from floodline_collector.model.post import Post, mark_company
from floodline_collector.model.service import Service
from floodline_collector.social.imports.fields import Columns
from floodline_collector.social.settings import SocialSettings
from floodline_collector.store import Store
from floodline_collector.store.reports import Delivery
from floodline_collector.traffic.filing import file_counts
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.times import HOUR, MINUTE
from floodline_proto.v1.report_pb2 import Report

_BATCH = 500


def analyze_files(
    store: Store,
    tallies: Sequence[InputTally],
    reports: Iterable[tuple[str, Report]],
    options: FileOptions,
    columns: Columns,
) -> list[Incident]:
    """The incidents of the files' time. Either all of the files' evidence is stored or none is."""
    service, social = Service(), SocialSettings(models=options.models)
    if store.agents.all():
        raise FloodlineError(f"{store.database.name} is a collector's store, with agents: give --db another place")
    with store.database.transaction():
        if post_files := [tally for tally in tallies if tally.kind == "posts"]:
            _judge_posts(store, post_files, options, columns, service, social)
        deliveries = (Delivery(name, _identity(report), 0, report) for name, report in reports)
        while batch := list(islice(deliveries, _BATCH)):
            store.reports.add(batch)
    if options.is_kept:
        file_counts(store)
    Engine(store, [service], options.vote, live=False).catch_up(time.time())
    spans = [(tally.first, tally.last) for tally in tallies if tally.first is not None and tally.last is not None]
    if not spans:
        return []
    return store.incidents.between(min(spans)[0] - MINUTE, max(last for _, last in spans) + HOUR, service.name)


def _judge_posts(
    store: Store,
    tallies: Sequence[InputTally],
    options: FileOptions,
    columns: Columns,
    service: Service,
    settings: SocialSettings,
) -> None:
    # Loading the detector would slow every analysis that has no posts.
    from floodline_collector.social.imports.files import read_posts
    from floodline_collector.social.replay import replay

    read, zone = list[Post](), options.zone
    for tally in tallies:
        with tally.reading():
            read += read_posts(tally, zone, options.day_first, columns)
    posts = mark_company(read, service)
    # Only a store that is kept or shown needs the posts, the traffic, and the topics of calm hours.
    if options.is_kept:
        store.posts.add(service.name, posts, settings.keep)
    signals = list(replay(posts, service, settings, tallies[-1].progress, topics=options.is_kept))
    store.signals.add(service.name, signals, settings.keep)


def _identity(report: Report) -> str:
    """In place of a spool epoch, so that analysing a file again stores nothing twice."""
    return hashlib.blake2b(report.SerializeToString(deterministic=True), digest_size=8).hexdigest()
