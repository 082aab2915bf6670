"""Simulated floods of requests. A kind fixes what is asked for; who asks, and how they are answered, is drawn."""

import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

from floodline_agent.requests.columns import ABSENT, Requests
from floodline_training.requests.stage import APPS, BROWSERS, CRAWLERS, LINKS, TOOLS, Stage

_ANSWERS = ((200,), (200,), (200,), (403,), (444,), (200, 429, 429), (503, 503, 200), (499, 502, 504, 200), (301,))
_OWN_SITE = "https://shop.example/"
_LETTERS = (string.ascii_lowercase, string.digits, string.ascii_uppercase, string.ascii_letters + string.digits)


class Plan(NamedTuple):
    targets: Sequence[str]
    bots: int
    # What its fingerprint should name: these paths, or a folder that ends in *.
    paths: Sequence[str]
    method: str = "GET"
    answers: Sequence[int] = ()
    disguised: bool = False
    # One for each request, where the kind fixes them.
    referrers: Sequence[str] = ()


class Flood(NamedTuple):
    requests: Requests
    paths: Sequence[str]


def _page(stage: Stage) -> str:
    if stage.sometimes(0.15):
        return stage.one_of(stage.log.assets)
    return stage.one_of(["/", "/search", "/api/v1/items", *stage.log.pages[:3], stage.one_of(stage.log.pages)])


def _any_bots(stage: Stage) -> int:
    return stage.whole(3, 5000)


def _noise(stage: Stage, count: int) -> list[str]:
    shortest = stage.whole(5, 12)
    return stage.words(count, shortest, shortest + stage.one_of((0, 0, 3, 8)), stage.one_of(_LETTERS))


def _few_heavy(stage: Stage, count: int) -> Plan:
    return Plan([page := _page(stage)] * count, stage.whole(1, 10), [page])


def _botnet(stage: Stage, count: int) -> Plan:
    return Plan([page := _page(stage)] * count, stage.whole(20, 1000), [page], stage.one_of(("GET", "GET", "HEAD")))


def _thousands_of_slow(stage: Stage, count: int) -> Plan:
    return Plan([page := _page(stage)] * count, stage.whole(1000, 30_000), [page])


def _cache_busting(stage: Stage, count: int) -> Plan:
    page, name = _page(stage), stage.one_of(("", "", "r=", "_=", None))
    names = [f"{word}=" for word in _noise(stage, count)] if name is None else [name] * count
    targets = [f"{page}?{name}{word}" for name, word in zip(names, _noise(stage, count), strict=True)]
    return Plan(targets, stage.whole(1, 5000), [page])


def _search(stage: Stage, count: int) -> Plan:
    page, words = stage.one_of(("/search", "/")), stage.words(stage.whole(1, 5000), 3, 10)
    return Plan([f"{page}?q={word}" for word in stage.draw(words, count)], _any_bots(stage), [page])


def _login(stage: Stage, count: int) -> Plan:
    page = stage.one_of(("/login", "/wp-login.php", "/xmlrpc.php", "/api/session"))
    return Plan([page] * count, _any_bots(stage), [page], "POST")


def _random_paths(stage: Stage, count: int) -> Plan:
    folder, ending = stage.one_of(("/", "/", "/page/")), stage.one_of(("", "", ".html", ".php"))
    targets = [f"{folder}{word}{ending}" for word in _noise(stage, count)]
    return Plan(targets, _any_bots(stage), [f"{folder}*"], answers=stage.one_of(((404,), (404,), ())))


def _walked_ids(stage: Stage, count: int) -> Plan:
    numbers = stage.chance.integers(stage.whole(2000, 10**7), size=count).tolist()
    folder = stage.one_of(("/product/", "/api/v1/users/", "/"))
    return Plan([f"{folder}{number}" for number in numbers], _any_bots(stage), [f"{folder}*"])


def _large_file(stage: Stage, count: int) -> Plan:
    path = stage.one_of([*stage.log.assets[:20], "/files/manual.pdf", "/video.mp4"])
    targets = [f"{path}?{word}" for word in _noise(stage, count)] if stage.sometimes(0.3) else [path] * count
    return Plan(targets, _any_bots(stage), [path])


def _several_pages(stage: Stage, count: int) -> Plan:
    pages = stage.draw(stage.log.pages[:100], stage.whole(2, 40))
    targets = stage.draw(pages, count, stage.one_of((0, 1)))
    if stage.sometimes(0.3):
        targets = [f"{page}?{word}" for page, word in zip(targets, _noise(stage, count), strict=True)]
    return Plan(targets, _any_bots(stage), pages)


def _disguised(stage: Stage, count: int) -> Plan:
    """Each request has another browser's name, and says that it comes from a search engine."""
    page = _page(stage)
    targets = [f"{page}?{word}" for word in _noise(stage, count)] if stage.sometimes(0.5) else [page] * count
    return Plan(targets, stage.whole(1, 3000), [page], disguised=True)


def _reloading(stage: Stage, count: int) -> Plan:
    """Each bot loads one page and its assets, every two seconds or more often."""
    paths = [_page(stage), *stage.draw(stage.log.assets[:30], stage.whole(1, 20))]
    bots = max(1, int(count / stage.seconds / len(paths) / stage.between(0.5, 30)))
    targets = stage.draw(paths, count)
    referrers = [ABSENT if target == paths[0] else _OWN_SITE for target in targets] if stage.sometimes(0.5) else []
    return Plan(targets, bots, paths, referrers=referrers)


def _replay(stage: Stage, count: int) -> Plan:
    """The site's own URLs, as often as its visitors ask for them. Each bot sends about one a second, or more."""
    real = stage.real(count)
    targets = [target if target[:1] == "/" else "/" for target in real.field("target")]
    bots = max(3, int(count / stage.seconds / stage.between(0.7, 50)))
    referrers = real.field("referrer") if stage.sometimes(0.3) else []
    return Plan(targets, bots, list({target.partition("?")[0] for target in targets}), referrers=referrers)


def _scraping(stage: Stage, count: int) -> Plan:
    """Every page that the site has, with no assets."""
    pages = stage.log.pages[: stage.whole(50, 5000)]
    return Plan(stage.draw(pages, count), stage.whole(3, 1500), pages)


KINDS: dict[str, Callable[[Stage, int], Plan]] = {
    "few heavy clients": _few_heavy,
    "cache-busting": _cache_busting,
    "botnet": _botnet,
    "random paths": _random_paths,
    "thousands of slow clients": _thousands_of_slow,
    "search": _search,
    "login": _login,
    "several pages": _several_pages,
    "large file": _large_file,
    "disguised": _disguised,
    "walked ids": _walked_ids,
    "reloading": _reloading,
    "replay": _replay,
    "scraping": _scraping,
}


def _plan(stage: Stage, kind: str, count: int) -> Plan:
    """Some attack on several fronts, with the same bots."""
    plans = [KINDS[kind](stage, count)]
    if not plans[0].referrers and len(plans[0].paths) < 50 and stage.sometimes(0.3):
        plans += [KINDS[kind](stage, count) for _ in range(stage.whole(1, 7))]
    targets = [plan.targets[number] for number, plan in enumerate(stage.draw(plans, count))]
    return plans[0]._replace(targets=targets, paths=[path for plan in plans for path in plan.paths])


def _agents(stage: Stage, plan: Plan, bots: Sequence[int]) -> list[str]:
    """A name for each bot, or for each request."""
    browsers = BROWSERS[: stage.whole(3, 400)]
    if plan.disguised:
        return stage.draw(browsers, len(bots))
    pools = [browsers] * 4 + [[stage.one_of(BROWSERS)], [stage.one_of(TOOLS)], stage.draw(TOOLS, stage.whole(1, 4))] * 2
    pools += [stage.real(300).field("agent")] * 3
    # Only how often they ask tells these from the programs that they pass for.
    if plan.bots * stage.seconds < 2 * len(bots):
        reflectors = [f"Blog/6.4; https://{word}.example; verifying a link" for word in stage.words(plan.bots)]
        pools += [[stage.one_of(APPS)], CRAWLERS[: stage.whole(1, 2)], reflectors, _noise(stage, 1000)]
    pool = stage.one_of(pools)
    return stage.draw(pool, len(bots)) if stage.sometimes(0.3) else [pool[bot % len(pool)] for bot in bots]


def _referrers(stage: Stage, plan: Plan, count: int) -> list[str]:
    forged = [f"https://www.{word}.example/search?q=shop" for word in stage.words(stage.whole(1, 2000))]
    others = [[ABSENT]] * 5 + [[_OWN_SITE], forged, stage.draw(LINKS, stage.whole(1, 5))]
    return stage.draw(forged if plan.disguised else stage.one_of(others), count)


def flood(stage: Stage, kind: str, rate: float) -> Flood:
    times = stage.arrivals(rate)
    count = len(times)
    plan = _plan(stage, kind, count)
    addresses = stage.addresses(plan.bots)
    if stage.sometimes(0.3):  # They take turns.
        bots = [number % plan.bots for number in range(count)]
    else:
        bots = stage.draw(range(plan.bots), count, stage.one_of((0, 0, 0.5)))
    requests = stage.requests(
        times,
        stage.draw(plan.answers or stage.one_of(_ANSWERS), count),
        client=[addresses[bot] for bot in bots],
        method=plan.method,
        target=plan.targets,
        referrer=plan.referrers or _referrers(stage, plan, count),
        agent=_agents(stage, plan, bots),
    )
    return Flood(requests, plan.paths)
