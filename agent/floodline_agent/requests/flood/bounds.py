"""Bounds on the forest's score. A sender chooses how its requests look, but not how many they are or what they get."""

import math
from collections.abc import Mapping

import numpy as np

from floodline_agent.requests.clients import is_inside
from floodline_agent.requests.columns import is_failure
from floodline_agent.requests.flood.surge import Surge
from floodline_agent.requests.traits import CRAWLER, distinct, share, tally
from floodline_agent.requests.usual import FEW_ADDRESSES

Features = Mapping[str, float]
"""Those of user agents, of referrers and of the usual are left out where they are unknown, so `get` them."""

# The bounds need so many seconds of a surge.
FEWEST_SECONDS = 3
# A little under 10, since it is an estimate.
_TIMES_THE_USUAL = 7
# No visitor asks for one path this often a second, and no scanner or office sends this much.
_HAMMERING, _TOO_MUCH_FOR_ONE = 2, 500
# No app that the site has never served brings this many requests a second.
_TOO_MUCH_FOR_A_NEW_APP = 1500
_MOST_BALANCERS = 32
# User agents for each address. Fewer are one program's, and so many are a proxy's.
_AGENTS_OF_ONE, _AGENTS_OF_A_PROXY = 1.2, 2
# A crawler remembers what it has fetched, and goes all over a site.
_NEVER_TWICE, _FEWEST_FOLDERS = 0.98, 5
# An app that polls asks about once a second at most.
_POLLING = 1.5
_MOST, _NEARLY_ALL = 0.7, 0.9
# Only a request that an application was waiting for gets one of these.
_ACCEPTED = (101, 201, 202, 204, 207)
SHUT_OUT = (403, 444)
# A link's page is this much of what a crowd asks for, when it gets only that and the site's icon.
_OF_ONE_LINK = 0.4
_MOST_VERSIONS, _MOST_OWN_SITES, _MOST_LINKS = 20, 3, 10
# A page and its assets arrive in fewer seconds than this, with fewer requests that are no assets, and seldom again.
_PRESENT, _MOST_PAGES, _RELOADING = 2.7, 6, 0.4


def without_false_names(surge: Surge, features: Features) -> Features:
    """Anybody can send a crawler's or an app's name. Unless the requests bear it out, they are judged as a tool's."""
    if "app_share" not in features:
        return features
    are_served = share((surge.rows.status >= 400) | is_failure(surge.rows.status)) < _MOST
    # A crawler fetches each URL once. It may stray among a few pages' filters.
    bust_caches = features["cache_busting_share"] > 0.5 and (surge.is_large or features["top_path_share"] > _MOST)
    # Mail providers fetch a letter's images under such names too.
    do_fetch = (surge.is_each_new and not bust_caches) or features["asset_share"] > _NEARLY_ALL
    # It slows down when it gets errors, though a modest crawl of new paths may be meeting a rate limit.
    is_modest = not surge.is_large and features["distinct_paths"] > _NEARLY_ALL
    may_crawl = (are_served or is_modest) and do_fetch and surge.rate < _TOO_MUCH_FOR_ONE
    is_vast = surge.rate >= _TOO_MUCH_FOR_A_NEW_APP and features.get("times_the_usual", 0) >= _TIMES_THE_USUAL
    may_be_an_app = _are_own_programs(surge, features) or (are_served and not is_vast)
    return {
        **features,
        "crawler_share": features["crawler_share"] if may_crawl else 0,
        "app_share": features["app_share"] if may_be_an_app else 0,
    }


def is_routine(surge: Surge, features: Features) -> bool:
    """Whether these are a modest crawl or scan, or the site's own clients: visitors, apps, polls, webhooks."""
    rows = surge.rows
    if not surge.is_large and _are_modest(surge, features):
        return True
    # Behind a proxy that names nobody, a crowd looks like a few clients that reload, and a botnet like a scanner.
    is_proxied = _come_by_a_proxy(surge, features)
    if (is_proxied and _load_pages(features)) or (not is_proxied and _scan(surge, features)):
        return True
    is_an_app_s = features.get("app_share", 0) > _MOST and distinct(rows.agent_id) <= _MOST_VERSIONS
    keep_their_names = features.get("agent_switching", 1) < _AGENTS_OF_ONE
    is_a_call = features["page_share"] < 0.5 and keep_their_names
    # Woken clients soon leave, unless they are the site's own.
    may_stay = surge.usual_rate is None or _are_own_programs(surge, features)
    is_woken = is_an_app_s and (features["presence"] < _PRESENT or may_stay)
    is_woken = is_woken or features.get("own_call_share", 0) > _NEARLY_ALL
    if surge.is_asked_once and is_a_call and is_woken:
        # If the server fails under them, that is an overload.
        return _refused(surge) < 0.5
    if share((rows.status > 0) & (rows.status < 300) | (rows.status == 304)) < _NEARLY_ALL:
        return False
    is_paced, busts_caches = features["rate_per_client"] <= _POLLING, features["cache_busting_share"] > 0.5
    is_accepted = share(np.isin(rows.status, _ACCEPTED)) > _NEARLY_ALL
    is_referred = _is_from_own_pages(features) and _may_be_browsers(features)
    is_a_page_s = is_referred and is_paced and keep_their_names and features["distinct_paths"] < 0.3
    is_an_app_s = is_an_app_s and not busts_caches
    if surge.usual_rate is None:
        return is_accepted or (
            is_a_call and features["asset_share"] < 0.5 and is_paced and (is_a_page_s or is_an_app_s)
        )
    # A flood that grows slowly becomes part of the usual, so it takes more than being like it.
    is_the_site_s = is_accepted or is_referred or is_an_app_s
    if _is_more_of_the_same(surge, features) and (is_the_site_s or not busts_caches):
        are_back = is_the_site_s and is_paced and features["regular_share"] > 0.5
        return are_back or features["times_the_usual"] < _TIMES_THE_USUAL
    return not surge.is_large and (is_accepted or is_an_app_s or (is_a_page_s and not busts_caches))


def is_overwhelming(surge: Surge, features: Features) -> bool:
    """Of a surge that is not routine: whether it is strangers' requests, and what no visitors would send."""
    if len(surge.counts) < FEWEST_SECONDS or features.get("times_the_usual", math.inf) < _TIMES_THE_USUAL:
        return False
    # The sample holds only some of the regulars, so fewer will do if they ask for what is usual.
    of_regulars = 0.3 if features.get("usual_mix_share", 0) > 0.3 else 0.5
    if features.get("regular_share", 0) >= of_regulars or share(surge.usual.from_mainstays(surge.rows)) >= 0.3:
        return False
    if (bust_caches := _bust_caches(features)) or not surge.is_large:
        return bust_caches
    if _insist(surge, features) or _forge_links(features):
        return True
    if _may_stand_for_many(surge, features):
        are_refused = _refused(surge) > _NEARLY_ALL and _hammer(surge, features)
        return surge.usual_rate is not None and (are_refused or _guess(surge, features))
    if _guess(surge, features) or _hammer(surge, features):
        return True
    is_like_the_usual = features.get("usual_mix_share", 0) > 0.6 and features["known_agent_share"] > 0.8
    if is_like_the_usual and features["missing_referrers"] < 0.2:
        return False
    if _are_own_programs(surge, features) or _crawl(surge, features):
        return False
    return _keep_at_it(surge, features) or _come_from_nowhere(surge, features)


def _are_modest(surge: Surge, features: Features) -> bool:
    """Of a small surge: whether it is one or two clients', a crawl, a scan, or readers who come and go."""
    are_one_or_two = not _are_several(features) and not surge.usual.from_mainstays(surge.rows).any()
    if are_one_or_two or _crawl(surge, features):
        return True
    if features["cache_busting_share"] > 0.5:
        return False
    # One scanner comes from as many addresses as the site has balancers.
    few_roam = surge.clients <= FEW_ADDRESSES and features["distinct_urls"] > _MOST
    come_and_go = surge.is_asked_once and features["presence"] < _PRESENT
    return few_roam or (come_and_go and features["get_share"] > _NEARLY_ALL)


def _come_by_a_proxy(surge: Surge, features: Features) -> bool:
    """Unless they are strangers, a few addresses are proxies if they are private, or each has several browsers."""
    if share(surge.usual.from_mainstays(surge.rows)) > _NEARLY_ALL:
        return True
    if surge.clients > FEW_ADDRESSES or features.get("regular_share", 1) < 0.5:
        return False
    are_mixed = features.get("agent_switching", 1) >= _AGENTS_OF_A_PROXY
    return are_mixed or all(map(is_inside, set(surge.rows.client.tolist())))


def _are_own_programs(surge: Surge, features: Features) -> bool:
    """They make the calls that they always do, or are most of the site's clients: their paths may each hold an id."""
    if features.get("own_call_share", 0) > 0.3:
        return True
    agents = tally(surge.rows.agent_id)[0]
    are_calls = max(features.get("browser_share", 1), features["page_share"]) < 0.5
    are_calls = are_calls and share(surge.rows.agent_kind == CRAWLER) < 0.5
    return are_calls and surge.usual.share_of("agent_id", agents).sum() > 0.5


def _scan(surge: Surge, features: Features) -> bool:
    """One or two clients try one path after another."""
    return not _are_several(features) and features["distinct_paths"] > _NEARLY_ALL and surge.rate < _TOO_MUCH_FOR_ONE


def _crawl(surge: Surge, features: Features) -> bool:
    """They follow links to pages that are there, under a crawler's name or all over the site."""
    is_declared = features.get("crawler_share", 0) > _MOST and features["distinct_urls"] > _NEARLY_ALL
    is_thorough = features["distinct_paths"] > _NEVER_TWICE and features["distinct_folders"] >= _FEWEST_FOLDERS
    return (is_declared or is_thorough) and _refused(surge) < 0.5 and surge.rate < _TOO_MUCH_FOR_ONE


def _may_stand_for_many(surge: Surge, features: Features) -> bool:
    """An office, a proxy or a CDN has many browsers behind each address. So does a bot that keeps changing its name."""
    are_crawlers = share(surge.rows.agent_kind == CRAWLER) > _NEARLY_ALL
    if are_crawlers or features.get("agent_switching", math.inf) < _AGENTS_OF_ONE:
        return False
    if surge.usual_rate is None and surge.clients <= _MOST_BALANCERS:
        return True
    are_visitors = _may_be_browsers(features) and features.get("no_referrer_share", 0) < 0.8
    return are_visitors and (_load_pages(features) or not surge.usual.is_direct)


def _load_pages(features: Features) -> bool:
    """Browsers ask for pages, and for the assets that those lead to."""
    are_whole = features["whole_page_share"] > 0.2 and features["top_path_share"] < 0.5
    return _are_led(features) and are_whole and features["cache_busting_share"] < 0.2


def _are_led(features: Features) -> bool:
    """Most of their requests are browsers', for a page's assets, as far as the log's fields say."""
    return features.get("referred_asset_share", features["asset_share"]) > 0.5 and _may_be_browsers(features)


def _may_be_browsers(features: Features) -> bool:
    return features.get("browser_share", 1) > 0.5


def _bust_caches(features: Features) -> bool:
    """They ask for the site's pages under ever new URLs, by no link, and leave out the assets."""
    are_new = min(features["cache_busting_share"], features["page_share"]) > _NEARLY_ALL
    is_linked = features["tracking_share"] > 0.5 or features.get("no_referrer_share", 1) < _NEARLY_ALL
    lack_assets = features["asset_share"] < 0.05 and features.get("missing_assets", 0) > 0.1
    return are_new and lack_assets and not is_linked and _are_several(features)


def _insist(surge: Surge, features: Features) -> bool:
    """They are shut out, and ask on. A mail provider does so too, for images that may not be linked to."""
    if features["asset_share"] > _NEARLY_ALL and features["repeat_rate"] <= _RELOADING:
        return False
    are_shut_out = share(np.isin(surge.rows.status, SHUT_OUT)) > _NEARLY_ALL
    # A crowd that is shut out has followed one link, and leaves.
    ask_on = features["presence"] >= _PRESENT or features["top_path_share"] < _OF_ONE_LINK
    return are_shut_out and ask_on and _are_several(features)


def _forge_links(features: Features) -> bool:
    """A crowd comes from a few sites, and asks for its assets from one. These come evenly from many."""
    is_scattered = features.get("referring_sites", 0) > _MOST_LINKS and features["top_referrer_share"] < 0.2
    return is_scattered and features["asset_share"] < _MOST and _are_several(features)


def _guess(surge: Surge, features: Features) -> bool:
    """They ask only for what is not there."""
    is_more_than_a_scan = surge.rate >= _TOO_MUCH_FOR_ONE or _are_several(features)
    return is_more_than_a_scan and _refused(surge) > _NEARLY_ALL and features["distinct_urls"] > _NEARLY_ALL


def _hammer(surge: Surge, features: Features) -> bool:
    """Each asks for the same path over and over. One visitor's thumbnails may share a path, but are soon loaded."""
    may_be_thumbnails = not _are_several(features) and features["distinct_urls"] > 0.5 and len(surge.counts) <= 3
    return features["rate_per_client_and_path"] >= _HAMMERING and not may_be_thumbnails


def _keep_at_it(surge: Surge, features: Features) -> bool:
    """They ask second after second, and are neither loading pages nor fetching a letter's images."""
    if not _are_several(features) or features["presence"] < _PRESENT:
        return False
    load_pages = _are_led(features) and features["pages_per_client"] < _MOST_PAGES
    if load_pages or (features["asset_share"] > _MOST and not _are_tools(features)):
        return features["repeat_rate"] > _RELOADING
    return True


def _come_from_nowhere(surge: Surge, features: Features) -> bool:
    """Each asks seldom, loads no whole page, and has followed no link that a crowd would have."""
    if features.get("crawler_share", 0) > 0.5 or not _are_several(features):
        return False
    if (features["asset_share"] > _MOST or features["whole_page_share"] > 0.2) and not _are_tools(features):
        return False
    is_unreferred = features.get("no_referrer_share", 0) > _NEARLY_ALL or features.get("browser_share", 0) < 0.1
    # Of real visitors, some always come from a mail or a chat, which names no referrer.
    are_all_linked = features.get("no_referrer_share", 1) < 0.02 and features.get("missing_assets", 1) > 0.1
    # A page's script asks for neither pages nor assets.
    are_calls = max(features["page_share"], features["asset_share"]) < 0.2
    if are_all_linked and not (are_calls and _is_from_own_pages(features)):
        return True
    # The site's own app never names a referrer, and its paths may each hold another id.
    if features.get("app_share", 0) > 0.5 and features.get("known_agent_share", 0) > _NEARLY_ALL:
        return False
    # With no history, a mix of paths may be a busy API's usual. A browser names the page that it calls one from.
    are_calls = are_calls and features.get("browser_share", 0) < 0.5
    return is_unreferred and not (surge.usual_rate is None and are_calls and features["top_path_share"] <= 0.5)


def _are_several(features: Features) -> bool:
    """A scanner has honest visitors beside it."""
    return features["top_two_share"] < 0.82


def _is_from_own_pages(features: Features) -> bool:
    """A log need not say what its site is called, so any few will do."""
    return features.get("no_referrer_share", 1) < 0.1 and features["referring_sites"] <= _MOST_OWN_SITES


def _are_tools(features: Features) -> bool:
    named = features.get("browser_share", 1) + features.get("crawler_share", 0) + features.get("app_share", 0)
    return 1 - named > _NEARLY_ALL


def _refused(surge: Surge) -> float:
    return share((surge.rows.status >= 400) & ~is_failure(surge.rows.status))


def _is_more_of_the_same(surge: Surge, features: Features) -> bool:
    known = (
        surge.usual.share_of(column, getattr(surge.rows, column)) > 0
        for column in ("method_id", "parameter_id", "agent_id")
    )
    return features.get("usual_mix_share", 0) > 0.8 and all(one.mean() > 0.8 for one in known)
