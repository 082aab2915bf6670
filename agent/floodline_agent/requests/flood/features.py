"""How a surge's requests look, as the forest's input. No feature names a path, an agent or an address."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.columns import Ids, Mask
from floodline_agent.requests.flood.bounds import is_overwhelming, is_routine
from floodline_agent.requests.flood.surge import Surge
from floodline_agent.requests.traits import BROWSER, CRAWLER, UNLOGGED, among, paired, tally
from floodline_models.loader import load_model, onnx_session

MODEL_NAME = "requests"
UNKNOWN = -1.0
"""The log lacks the field, or the site a history."""

FEATURES = (
    *("rate", "times_the_usual", "steadiness"),
    *("clients", "rate_per_client", "top_client_share", "returning_share", "regular_share", "repeat_share"),
    *(
        "top_path_share",
        "distinct_paths",
        "distinct_urls",
        "distinct_folders",
        "paths_per_client",
        "path_length_spread",
    ),
    *("known_path_share", "usual_mix_share", "query_share", "cache_busting_share", "tracking_share"),
    *("asset_share", "usual_asset_share", "no_referrer_share", "distinct_referrers", "referred_asset_share"),
    *("top_agent_share", "agents_per_client", "agent_switching", "browser_share", "crawler_share"),
    *("get_share", "missing_assets", "rate_per_path", "rate_per_client_and_path"),
)

_MOST_IF_ROUTINE, _LEAST_IF_OVERWHELMING = 0.3, 0.9
_TRACKING = ("utm_source", "utm_medium", "utm_campaign", "fbclid", "gclid", "mc_cid", "msclkid", "ref", "_hsenc")
_TRACKING_IDS = np.sort([hash(f"{name}=") for name in _TRACKING])


def cache_busting(path_id: Ids, url_id: Ids) -> float:
    """The share of requests that are for a path already asked for, under a URL that is new."""
    return (_distinct(url_id) - _distinct(path_id)) / len(url_id)


def features_of(surge: Surge) -> NDArray[np.float32]:
    rows, usual, count = surge.rows, surge.usual, len(surge.rows)
    visitors = usual.visitors(rows)
    clients, per_client = tally(visitors)
    paths, per_path = tally(rows.path_id)
    usual_shares = usual.share_of("path_id", paths)
    is_newest = rows.time >= math.floor(rows.time.max())
    returning = among(visitors[is_newest], tally(visitors[~is_newest])[0])
    has_history, has_agents = len(usual.rows) > 0, rows.agent_kind[0] != UNLOGGED
    has_referrers = bool(rows.referrer_id.any())
    agents = tally(rows.agent_id)[1]
    asked = _distinct(paired(visitors, rows.path_id))
    # The first second is only part of one.
    whole_seconds = surge.counts[1:] or surge.counts
    values = {
        "rate": surge.rate,
        "times_the_usual": UNKNOWN if surge.usual_rate is None else min(surge.rate / max(surge.usual_rate, 0.1), 100),
        "steadiness": min(whole_seconds) / max(whole_seconds) if len(whole_seconds) > 1 else UNKNOWN,
        "clients": len(clients),
        "rate_per_client": surge.rate / len(clients),
        "top_client_share": per_client.max() / count,
        "returning_share": _share(returning),
        "regular_share": _share(usual.are_regulars(visitors)) if has_history else UNKNOWN,
        "repeat_share": 1 - asked / count,
        "top_path_share": per_path.max() / count,
        "distinct_paths": len(paths) / count,
        "distinct_urls": _distinct(rows.url_id) / count,
        "distinct_folders": _distinct(rows.folder_id),
        "paths_per_client": asked / len(clients),
        "path_length_spread": rows.path_length.std(),
        "known_path_share": per_path[usual_shares > 0].sum() / count if has_history else UNKNOWN,
        "usual_mix_share": np.minimum(per_path / count, usual_shares).sum() if has_history else UNKNOWN,
        "query_share": _share(rows.parameter_id != 0),
        "cache_busting_share": cache_busting(rows.path_id, rows.url_id),
        # A visitor follows a link once.
        "tracking_share": _share(among(rows.parameter_id, _TRACKING_IDS)) if asked > 0.7 * count else 0,
        "asset_share": _share(rows.is_asset),
        "usual_asset_share": usual.asset_share if has_history else UNKNOWN,
        "no_referrer_share": _share(rows.has_no_referrer) if has_referrers else UNKNOWN,
        "distinct_referrers": _distinct(rows.referrer_id) / count if has_referrers else UNKNOWN,
        "referred_asset_share": _share(rows.is_asset & ~rows.has_no_referrer) if has_referrers else UNKNOWN,
        "top_agent_share": agents.max() / count if has_agents else UNKNOWN,
        "agents_per_client": len(agents) / len(clients) if has_agents else UNKNOWN,
        "agent_switching": _distinct(paired(visitors, rows.agent_id)) / len(clients) if has_agents else UNKNOWN,
        "browser_share": _share(rows.agent_kind == BROWSER) if has_agents else UNKNOWN,
        "crawler_share": _share(rows.agent_kind == CRAWLER) if has_agents else UNKNOWN,
        "get_share": _share(rows.method_id == hash("GET")),
        "missing_assets": usual.asset_share - _share(rows.is_asset) if has_history else UNKNOWN,
        "rate_per_path": surge.rate / len(paths),
        "rate_per_client_and_path": surge.rate / asked,
    }
    return np.array([values[name] for name in FEATURES], np.float32)


def _distinct(ids: Ids) -> int:
    ordered = np.sort(ids)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _share(mask: Mask) -> float:
    return int(np.count_nonzero(mask)) / len(mask)


class Forest:
    """Most logs never have a busy second, and then onnxruntime is never loaded."""

    def __init__(self, models: Path | None = None) -> None:
        self._model = load_model(MODEL_NAME, FEATURES, models)
        self.version = self._model.manifest.version
        self._columns = [FEATURES.index(feature) for feature in self._model.manifest.features]
        self._session = None

    def score(self, surge: Surge) -> float:
        """From 0 to 1: the trees' mean probability of a flood, within bounds."""
        features = features_of(surge)
        session = self._session = self._session or onnx_session(self._model.folder / "model.onnx", optimise=False)
        score = float(session.run(None, {"features": features[np.newaxis, self._columns]})[-1][0, -1])
        named = dict(zip(FEATURES, features.tolist(), strict=True))
        if score > _MOST_IF_ROUTINE and is_routine(surge, named):
            return _MOST_IF_ROUTINE
        return max(score, _LEAST_IF_OVERWHELMING) if is_overwhelming(surge, named) else score
