"""What `floodline check` tests. No check sends an alert, runs the hook or changes the store."""

import os
import shutil
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from floodline_agent.probes.prober import check_probes
from floodline_collector.fleet.authority import AUTHORITY_FILE, Authority
from floodline_collector.fleet.enrolment import require_shared_authority
from floodline_collector.mitigation.checks import check_hook, check_speaker
from floodline_collector.settings import CollectorSettings
from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.feeds.polling import read_token
from floodline_collector.store import TABLES, Store, connect, is_postgres
from floodline_collector.store.backends.sqlite import IN_MEMORY, usable_sqlite
from floodline_collector.store.migrations.steps import is_up_to_date
from floodline_common.checks import Outcome, Result, Results, as_owner_of, check_state_folder, results_of

_TIMEOUT = 5
# In megabytes. With less than the first, not even expiry has room.
_NO_ROOM, _LITTLE_ROOM = 4, 200
# Apprise's other URLs may have a token where a host would be, which must not be looked up.
_APPRISE_OVER_HTTP = {kind + s: "http" + s for kind in ("json", "form", "xml", "gotify") for s in ("", "s")}


def run_checks(settings: CollectorSettings, config: Path | None) -> Iterator[Result]:
    yield Result("config", "ok", f"{config} is valid" if config else "there is no config file, so the defaults hold")
    checks = {
        "state": _state,
        "sqlite": _sqlite,
        "store": _store,
        "page": _page,
        "alerts": _destinations,
        "heartbeat": _heartbeat,
        "hook": lambda settings: check_hook(settings.bans),
        "bgp": lambda settings: check_speaker(settings.bans),
        "probes": lambda settings: check_probes(settings.probe),
        "feeds": _feeds,
        "posts": _post_filter,
    }
    with as_owner_of(settings.state_dir):
        for name, check in checks.items():
            yield from results_of(name, partial(check, settings))


def _state(settings: CollectorSettings) -> Results:
    yield from check_state_folder(settings.state_dir)
    if (path := settings.state_dir / AUTHORITY_FILE).exists():
        Authority(path)
        yield "ok", f"{path} holds the certificate authority"


def _sqlite(settings: CollectorSettings) -> Results:
    # Backups and `analyze` need it beside PostgreSQL too.
    yield "ok", f"{usable_sqlite()} is new enough"


def _store(settings: CollectorSettings) -> Results:
    location = settings.database
    file = None if is_postgres(location) or location == IN_MEMORY else Path(location).expanduser().absolute()
    # `connect` refuses a mistyped URL, and does not repeat it.
    if file and not file.exists() and not set(location) & set(":@="):
        yield "warning", f"{file} does not exist yet: `floodline serve` makes it"
        yield from check_state_folder(file.parent) if file.parent != settings.state_dir.absolute() else ()
        return
    with closing(connect(location, TABLES, create=False, as_it_is=True)) as database:
        named = f"{database.name} ({database.describe_engine()})"
        if not database.table_names():
            yield "warning", f"{named} is empty: `floodline serve` makes the tables"
            return
        database.search_for_damage()
        if database.damage:
            yield "failed", f"{database.damage}: restore a backup, as docs/how-to/fleet.md describes"
        elif not is_up_to_date(database):
            yield "warning", f"{named} is of an older format: back it up, since the next start migrates it"
        else:
            (store := Store(database)).try_writing()
            yield "ok", f"{named} can be read and written"
            yield from _authority_fits(store, settings.state_dir / AUTHORITY_FILE)
    if file:
        free = shutil.disk_usage(file.resolve().parent).free // 10**6
        outcome: Outcome = "failed" if free < _NO_ROOM else "warning" if free < _LITTLE_ROOM else "ok"
        yield outcome, f"its disk has {free:,} MB free" + ("" if outcome == "ok" else ": make room")


def _authority_fits(store: Store, path: Path) -> Results:
    if os.access(path, os.R_OK):
        require_shared_authority(store, Authority(path), time.time())
    elif store.agents.in_good_standing():
        yield "failed", f"agents are enrolled, but {path} is missing or unreadable: restore it, or enrol them again"


def _page(settings: CollectorSettings) -> Results:
    certificate, key = settings.web.tls_certificate, settings.web.tls_key
    if certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
            yield "ok", f"{certificate} and its key can be used"
        except OSError as error:
            yield "failed", f"{certificate} and {key} (web.tls_*): {error.strerror}"


def _destinations(settings: CollectorSettings) -> Results:
    destinations = settings.alerts.destination
    if not destinations:
        yield "warning", "there is no destination, so nobody is told of an attack: add an [[alerts.destination]]"
    elif not any("blind" in destination.kinds for destination in destinations):
        yield "warning", 'nobody is told when Floodline stops seeing: add "blind" to the kinds of a destination'
    for destination in destinations:
        scheme, _, rest = destination.url.partition("://")
        if destination.channel != "apprise":
            yield _reach(destination.name, destination.url)
        elif web_scheme := _APPRISE_OVER_HTTP.get(scheme.lower()):
            # Such a URL can turn off the check of the certificate.
            yield _reach(destination.name, f"{web_scheme}://{rest}", with_tls="verify=" not in rest)
        else:
            yield "ok", f"{destination.name}: Apprise accepts its URL; only `floodline alerts test` can try it"


def _heartbeat(settings: CollectorSettings) -> Results:
    if url := settings.heartbeat.url:
        yield _reach("its server", url)


def _reach(name: str, url: str, with_tls: bool = True) -> tuple[Outcome, str]:
    """Connects and sends no request, since a receiver may page for any. The message never holds the URL."""
    try:
        parts = urlsplit(url)
        host, secure = parts.hostname or "", parts.scheme == "https"
        if getproxies().keys() & {parts.scheme, "all"} and not proxy_bypass(host):
            return "warning", f"{name}: not tried, since it is reached through a proxy"
        with socket.create_connection((host, parts.port or (443 if secure else 80)), _TIMEOUT) as connection:
            if secure and with_tls:
                ssl.create_default_context().wrap_socket(connection, server_hostname=host).close()
    except ValueError as error:
        cause = error.verify_message if isinstance(error, ssl.SSLCertVerificationError) else "its URL is not valid"
        return "failed", f"{name}: {cause}"
    except OSError as error:
        return "failed", f"{name}: cannot be reached: {error.strerror or f'no answer in {_TIMEOUT} s'}"
    return "ok", f"{name}: takes connections; nothing was sent"


def _feeds(settings: CollectorSettings) -> Results:
    for feed in (settings.social.mastodon, settings.social.x):
        if feed and feed.token_file:
            read_token(feed.token_file)
            yield "ok", f"{feed.token_file} holds a token; it was not tried"


def _post_filter(settings: CollectorSettings) -> Results:
    """The collector loads it only when the first post comes."""
    if folder := settings.social.models:
        ComplaintFilter(folder)
        yield "ok", f"the filter for posts loads with social.models = {folder}"
