"""How a surge's requests look, as the forest's input. No feature names a path, an agent or an address."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.columns import Ids
from floodline_agent.requests.flood.bounds import Features, is_overwhelming, is_routine, without_false_names
from floodline_agent.requests.flood.surge import Surge
from floodline_agent.requests.traits import APP, BROWSER, CRAWLER, UNLOGGED, among, distinct, paired, share, tally
from floodline_models.loader import load_model, onnx_session

MODEL_NAME = "requests"
UNKNOWN = -1.0
"""What the forest is given where the log lacks the field, or the site a history."""

FEATURES = (
    *("rate", "times_the_usual", "seconds", "presence", "pages_per_client"),
    *("clients", "rate_per_client", "top_two_share", "returning_share", "regular_share"),
    *("repeat_share", "repeat_rate", "rate_per_path", "rate_per_client_and_path", "paths_per_client"),
    *("top_path_share", "distinct_paths", "distinct_urls", "distinct_folders", "path_length_spread"),
    *("known_path_share", "usual_mix_share", "page_share", "own_call_share", "get_share"),
    *("query_share", "cache_busting_share", "tracking_share"),
    *("asset_share", "usual_asset_share", "missing_assets", "referred_asset_share", "whole_page_share"),
    *("no_referrer_share", "missing_referrers", "referring_sites", "top_referrer_share"),
    *("top_agent_share", "agents_per_client", "agent_switching", "agent_skew", "known_agent_share"),
    *("browser_share", "crawler_share", "app_share"),
)

_MOST_IF_ROUTINE, _LEAST_IF_OVERWHELMING = 0.3, 0.95
_TRACKING = ("utm_source", "utm_medium", "utm_campaign", "fbclid", "gclid", "mc_cid", "msclkid", "ref", "_hsenc")
_TRACKING_IDS = np.sort([hash(f"{name}=") for name in _TRACKING])


def cache_busting(path_id: Ids, url_id: Ids) -> float:
    """The share of requests that are for a path already asked for, under a URL that is new."""
    return (distinct(url_id) - distinct(path_id)) / len(url_id)


def features_of(surge: Surge) -> NDArray[np.float32]:
    return _in_order(measure(surge))


def measure(surge: Surge) -> Features:
    return _of_clients(surge) | _of_urls(surge) | _against_the_usual(surge) | _of_referrers(surge) | _of_agents(surge)


def _in_order(features: Features) -> NDArray[np.float32]:
    return np.array([features.get(name, UNKNOWN) for name in FEATURES], np.float32)


def _of_clients(surge: Surge) -> dict[str, float]:
    rows, visitors, clients, asked = surge.rows, surge.visitors, surge.clients, surge.asked
    is_newest = rows.time >= math.floor(rows.time[-1])
    with_pages, with_assets = tally(visitors[~rows.is_asset])[0], tally(visitors[rows.is_asset])[0]
    ids, per_client = tally(visitors)
    # Each client's place, once for each second in which it sent.
    sent_in = (
        tally(ids.searchsorted(visitors) + clients * (rows.time - rows.time[0] // 1).astype(np.int64))[0] % clients
    )
    return {
        "rate": surge.rate,
        "seconds": len(surge.counts),
        # A visitor loads a page and reads it. A bot keeps at it.
        "presence": np.bincount(sent_in) @ per_client / len(rows),
        "pages_per_client": np.count_nonzero(~rows.is_asset) / clients,
        "clients": clients,
        "rate_per_client": surge.rate / clients,
        "top_two_share": np.sort(per_client)[-2:].sum() / len(rows),
        "returning_share": share(among(visitors[is_newest], tally(visitors[~is_newest])[0])),
        "repeat_share": 1 - asked / len(rows),
        "repeat_rate": surge.repeat_rate,
        "paths_per_client": asked / clients,
        "rate_per_client_and_path": surge.rate / asked,
        "whole_page_share": (len(with_pages) + len(with_assets)) / clients - 1,
    }


def _of_urls(surge: Surge) -> dict[str, float]:
    rows, count = surge.rows, len(surge.rows)
    per_path, urls = tally(rows.path_id)[1], distinct(rows.url_id)
    return {
        "top_path_share": per_path.max() / count,
        "distinct_paths": len(per_path) / count,
        "distinct_urls": urls / count,
        "distinct_folders": distinct(rows.folder_id),
        "path_length_spread": rows.path_length.std(),
        "rate_per_path": surge.rate / len(per_path),
        "page_share": share(surge.usual.are_for_pages(rows)),
        "query_share": share(rows.parameter_id != 0),
        "cache_busting_share": (urls - len(per_path)) / count,
        # A visitor follows a link once.
        "tracking_share": share(among(rows.parameter_id, _TRACKING_IDS)) if surge.asked > 0.7 * count else 0,
        "asset_share": share(rows.is_asset),
        "get_share": share(rows.method_id == hash("GET")),
    }


def _against_the_usual(surge: Surge) -> dict[str, float]:
    rows, usual = surge.rows, surge.usual
    values = {} if surge.usual_rate is None else {"times_the_usual": min(surge.rate / max(surge.usual_rate, 0.1), 100)}
    if not len(usual.rows):
        return values
    paths, per_path = tally(rows.path_id)
    shares, usual_shares = per_path / len(rows), usual.share_of("path_id", paths)
    return values | {
        "regular_share": share(usual.are_regulars(surge.visitors)),
        "known_path_share": shares[usual_shares > 0].sum(),
        "usual_mix_share": np.minimum(shares, usual_shares).sum(),
        "known_agent_share": share(usual.share_of("agent_id", rows.agent_id) > 0),
        "own_call_share": share(usual.are_own_calls(rows)),
        "usual_asset_share": usual.asset_share,
        "missing_assets": usual.asset_share - share(rows.is_asset),
        "missing_referrers": share(rows.has_no_referrer) - usual.no_referrer_share,
    }


def _of_referrers(surge: Surge) -> dict[str, float]:
    rows = surge.rows
    if not rows.referrer_id.any():
        return {}
    per_site, is_absent = tally(rows.referrer_id)[1], rows.has_no_referrer
    return {
        "no_referrer_share": share(is_absent),
        "referring_sites": len(per_site),
        "top_referrer_share": per_site.max() / len(rows),
        "referred_asset_share": share(rows.is_asset & ~is_absent),
    }


def _of_agents(surge: Surge) -> dict[str, float]:
    rows = surge.rows
    # A client can send an empty name, which is then a tool's.
    if not rows.agent_id.any() and not surge.usual.rows.agent_id.any():
        return {}
    per_agent, kinds = tally(rows.agent_id)[1], np.bincount(rows.agent_kind, minlength=UNLOGGED) / len(rows)
    return {
        "top_agent_share": per_agent.max() / len(rows),
        "agents_per_client": len(per_agent) / surge.clients,
        "agent_switching": distinct(paired(surge.visitors, rows.agent_id)) / surge.clients,
        # Most people have one of a few browsers. Bots draw evenly from a list.
        "agent_skew": per_agent.max() * len(per_agent) / len(rows),
        "browser_share": kinds[BROWSER],
        "crawler_share": kinds[CRAWLER],
        "app_share": kinds[APP],
    }


class Forest:
    """Most logs never have a busy second, and then onnxruntime is never loaded."""

    def __init__(self, models: Path | None = None) -> None:
        self._model = load_model(MODEL_NAME, FEATURES, models)
        self.version = self._model.manifest.version
        self._columns = [FEATURES.index(feature) for feature in self._model.manifest.features]
        self._session = None

    def score(self, surge: Surge) -> float:
        """From 0 to 1: the trees' mean probability of a flood, within bounds."""
        features = without_false_names(surge, measure(surge))
        session = self._session = self._session or onnx_session(self._model.folder / "model.onnx", optimise=False)
        score = float(session.run(None, {"features": _in_order(features)[np.newaxis, self._columns]})[-1][0, -1])
        if is_routine(surge, features):
            return min(score, _MOST_IF_ROUTINE)
        return max(score, _LEAST_IF_OVERWHELMING) if is_overwhelming(surge, features) else score
