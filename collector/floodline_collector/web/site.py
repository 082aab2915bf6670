"""What every request handler works with."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import Request

from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store


@dataclass
class Site:
    store: Store
    # Replaced when the config is reloaded.
    settings: CollectorSettings
    # Why this collector is not storing reports; empty while it is.
    problem: Callable[[], str] = str
    # A line for the top of every page, such as that the data is simulated.
    notice: str = ""
    # All that is wrong with this collector, the problem included.
    faults: Callable[[], list[str]] = list
    # False where the store holds an analysis of files, whose present is their end.
    is_live: bool = True


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site
