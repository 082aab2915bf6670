"""Simulated surges that are no floods: visitors, mail clients, crawlers, apps, and one client that pokes about."""

from collections.abc import Callable, Sequence

import numpy as np

from floodline_agent.requests.columns import ABSENT, TEXT_FIELDS, Requests
from floodline_training.requests.stage import APPS, BROWSERS, CRAWLERS, LINKS, SIMULATED, TOOLS, Stage, Times


def _visitors(stage: Stage, count: int) -> tuple[list[str], list[str]]:
    return stage.addresses(count), stage.draw(BROWSERS[: stage.whole(3, 200)], count, stage.between(0.5, 2))


def _landings(stage: Stage, count: int) -> list[str]:
    pages = stage.draw(stage.draw(stage.log.pages[:50], stage.whole(1, 10)), count, 2)
    tag = stage.one_of(("", "", "", "?utm_source=letter", "?utm_source=letter&id={}", "?fbclid={}", "?t={}"))
    return [page + tag.format(word) for page, word in zip(pages, stage.words(count, 12, 12), strict=True)]


def _whole_pages(stage: Stage) -> Requests:
    """A link has gone round. Each visitor loads a page and its assets, unless the page fails or they are cached."""
    assets = list(dict.fromkeys(stage.draw(stage.log.assets[:200], stage.whole(2, 40))))
    arrivals = stage.arrivals(stage.between(30, 1200) / (1 + len(assets)))
    clients, agents = _visitors(stage, len(arrivals))
    fails = stage.chance.random(len(arrivals)) < stage.one_of((0, 0, 0, 0.2, 0.6))
    links = stage.draw(stage.draw(LINKS, 3), len(arrivals), 2)
    landings = _landings(stage, len(arrivals))
    pages = stage.requests(
        arrivals, np.where(fails, 502, 200).tolist(), client=clients, agent=agents, target=landings, referrer=links
    )
    loading = np.repeat(np.flatnonzero(~fails), len(assets))
    wanted = stage.chance.random(len(loading)) < stage.one_of((1, 1, 0.7))
    who, targets = loading[wanted].tolist(), np.tile(np.array(assets, object), int((~fails).sum()))[wanted].tolist()
    referrers = ABSENT if stage.sometimes(0.25) else [f"https://shop.example{landings[one]}" for one in who]
    times = arrivals[who] + stage.chance.uniform(0, stage.between(0.1, 1.5), len(who))
    own = {"client": [clients[one] for one in who], "agent": [agents[one] for one in who]}
    return Requests.join([pages, stage.requests(times, 200, target=targets, referrer=referrers, **own)])


def _pages_alone(stage: Stage) -> Requests:
    """The same, on a site whose assets a CDN serves."""
    stage.serve_assets_elsewhere()
    times = stage.arrivals(stage.between(25, 300))
    clients, agents = _visitors(stage, len(times))
    links = stage.draw([*stage.draw(LINKS[:-1], 3), ABSENT], len(times), 1)
    return stage.requests(times, client=clients, agent=agents, target=_landings(stage, len(times)), referrer=links)


def _many_visits(stage: Stage) -> Requests:
    """Real stretches from all over the log, at once."""
    real, parts = stage.log.requests, []
    wanted = stage.between(30, 600) * stage.seconds
    for address in stage.addresses(2000):
        first = int(stage.chance.integers(len(real)))
        visit = real[first : first + 60]
        is_own = visit.text[:, 0] == visit.text[0, 0]
        visit = visit[is_own & (visit.time < visit.time[0] + 3) & (np.array(visit.field("method")) == "GET")]
        visit.time = np.floor(visit.time - real.time[first] + stage.start + stage.chance.uniform(0, stage.seconds))
        visit.text[:, 0] = address
        parts.append(visit)
        if (wanted := wanted - len(visit)) <= 0:
            break
    return _marked(stage, Requests.join(parts))


def _more_of_the_same(stage: Stage) -> Requests:
    """The site's usual mix of requests, from far more clients. Half of the sites are small ones with a few URLs."""
    if is_small := stage.sometimes(0.5) or len(stage.background) < 20:
        urls = [*stage.log.pages[: stage.whole(2, 6)], *stage.log.assets[: stage.whole(1, 5)]]
        _replace_background(stage, lambda times: _browsing(stage, times, urls, 250), stage.between(0.5, 10))
    rate = stage.between(30, 600)
    times = stage.arrivals(rate)
    # More of a guesser's requests, which some logs are full of, would be a flood.
    usual = stage.background[np.array(stage.background.field("method")) == "GET"] or stage.background
    rows = usual[stage.chance.integers(len(usual), size=len(times))]
    rows.time = np.floor(times)
    rows.text[:, 0] = stage.draw(stage.addresses(int(rate * stage.between(0.5 if is_small else 5, 30))), len(times))
    return _marked(stage, rows)


def _browsing(stage: Stage, times: Times, urls: Sequence[str], clients: int) -> Requests:
    count = len(times)
    who = stage.draw(stage.addresses(clients), count)
    return stage.requests(times, client=who, target=stage.draw(urls, count), agent=stage.draw(BROWSERS[:3], count))


def _app(stage: Stage) -> Requests:
    """An API's usual calls, from its few servers or from phones that a notification has woken."""
    calls = [
        f"/api/{word}{stage.one_of(('', '', '/{}', '?page={}'))}" for word in stage.words(stage.whole(3, 30), 4, 9)
    ]
    servers = stage.addresses(stage.whole(1, 8)) if stage.sometimes(0.4) else []
    agents = stage.draw((*TOOLS[1:3], *APPS[:3]), 3)

    def calling(times: Times) -> Requests:
        count = len(times)
        numbers = stage.chance.integers(5000, size=count).tolist()
        picked = stage.draw(calls, count, 1)
        return stage.requests(
            times,
            client=stage.draw(servers or stage.addresses(1 + count // stage.whole(2, 8)), count),
            method=["POST" if len(call) % 4 == 0 else "GET" for call in picked],
            target=[call.format(number) for call, number in zip(picked, numbers, strict=True)],
            agent=stage.draw(agents, count, 1),
        )

    _replace_background(stage, calling, stage.between(1, 20))
    return calling(stage.arrivals(stage.between(40, 800)))


def _newsletter(stage: Stage) -> Requests:
    """Mail providers fetch a letter's images, and perhaps a pixel that counts its readers."""
    images = [f"/letters/{word}.png" for word in stage.words(stage.whole(6, 400))] + [
        "/open.gif?id={}"
    ] * stage.sometimes(0.4)
    times = stage.arrivals(stage.between(25, 400))
    count = len(times)
    targets = [url.format(word) for url, word in zip(stage.draw(images, count), stage.words(count), strict=True)]
    agents = stage.draw(("Mozilla/5.0", "Mozilla/5.0 (via ImageProxy)", *BROWSERS[:3]), stage.whole(1, 4))
    fewest = max(3, count // len(images) // 3)
    clients = stage.draw(stage.addresses(stage.whole(fewest, 10 * fewest)), count, 0.5)
    return stage.requests(times, client=clients, target=targets, agent=stage.draw(agents, count))


def _crawler(stage: Stage) -> Requests:
    is_declared = stage.sometimes(0.6)
    times = stage.arrivals(stage.between(25, 250 if is_declared else 90))
    count = len(times)
    folders = [f"/{word}/" for word in stage.words(stage.whole(1 if is_declared else 5, 60), 3, 12)]
    made_up = map(str.__add__, stage.draw(folders, count, 1), stage.words(count, 4, stage.whole(8, 50)))
    known = stage.log.pages + stage.log.assets * stage.sometimes(0.5)
    urls = list(dict.fromkeys([*stage.draw(known, count * stage.sometimes(0.6)), *made_up]))[:count]
    if is_declared and count < 70 * stage.seconds and stage.sometimes(0.3):  # Lost among a shop's filters.
        urls = [
            f"{page}?filter={word}" for page, word in zip(stage.draw(known[:5], count), stage.words(count), strict=True)
        ]
    return stage.requests(
        times,
        stage.draw((200,) * 12 + (301, 404), count),
        client=stage.draw(stage.addresses(stage.whole(1, 400)), count),
        target=stage.draw(urls, count) if len(urls) < count else [urls[n] for n in stage.chance.permutation(count)],
        agent=stage.one_of(CRAWLERS if is_declared else BROWSERS),
    )


def _scanner(stage: Stage) -> Requests:
    times = stage.arrivals(stage.between(25, 400))
    count = len(times)
    folders = ["/", *(f"/{word}/" for word in stage.words(stage.whole(1, 80), 2, 10))]
    endings = stage.draw(("", "", ".php", ".bak", ".zip", "/.env", ".js"), stage.whole(1, 7))
    parts = stage.draw(folders, count, 1), stage.words(count, 2, stage.whole(8, 25)), stage.draw(endings, count)
    return stage.requests(
        times,
        stage.draw(stage.draw((404, 404, 404, 403, 400, 301, 200, 503, 429, 444), 4), count),
        client=stage.draw(stage.addresses(stage.one_of((1, 1, 1, 2))), count),
        target=list(map("".join, zip(*parts, strict=True))),
        agent=stage.draw(stage.one_of((BROWSERS[:1], BROWSERS, TOOLS[:1])), count),
    )


def _guesser(stage: Stage) -> Requests:
    """One client tries passwords, or injections, on one page. It is hostile, and no flood."""
    times = stage.arrivals(stage.between(20, 55))
    page, method = stage.one_of((("/login", "POST"), ("/xmlrpc.php", "POST"), ("/item?id={}", "GET"), ("/", "GET")))
    targets = [page.format(word) for word in stage.words(len(times))]
    agent = stage.one_of((*BROWSERS[:3], *TOOLS))
    return stage.requests(times, client=stage.addresses(1)[0], method=method, target=targets, agent=agent)


def _link_previews(stage: Stage) -> Requests:
    """Each server of a federated network fetches a link that was posted."""
    times = stage.arrivals(stage.between(20, 100))
    agents = [f"http.rb/5.1 (Social/4.2; +https://{word}.example/)" for word in stage.words(len(times))]
    targets = stage.draw([stage.one_of(stage.log.pages), stage.one_of(stage.log.assets)], len(times), 2)
    return stage.requests(times, client=stage.addresses(len(times)), target=targets, agent=agents)


def _gallery(stage: Stage) -> Requests:
    """A few visitors scroll through hundreds of thumbnails or map tiles."""
    times = stage.arrivals(stage.between(25, 300))
    url = stage.one_of(("/tiles/{}.png", "/uploads/{}.jpg", "/thumbnail/{}", "/image.php?id={}"))
    clients = stage.draw(stage.addresses(stage.whole(1, 6 if url.endswith("g") else 2)), len(times))
    targets = [url.format(word) for word in stage.words(len(times), 5, 9)]
    if not url.endswith("g"):
        times = times[:: 1 + len(times) // int(70 * stage.seconds)]
    own = {"client": clients[: len(times)], "target": targets[: len(times)]}
    return stage.requests(times, 200, referrer="https://shop.example/photos", agent=BROWSERS[0], **own)


def _woken(stage: Stage, arrivals: Times, agents: Sequence[str], *, is_known: bool, referrer: str = ABSENT) -> Requests:
    """Each client makes the same few calls. If they are known, a few clients have been making them all along."""
    endings = ("", "", "", "?device={}", ".json")
    calls = [f"/api/{word}{stage.one_of(endings)}" for word in stage.words(stage.whole(1, 4), 4, 9)]
    methods, agents = stage.draw(("GET", "GET", "POST"), len(calls)), stage.draw(agents, stage.whole(1, 3))

    def calling(times: Times, statuses: Sequence[int] = (200,)) -> Requests:
        count = len(times)
        own = {"client": stage.addresses(count), "agent": stage.draw(agents, count, 1), "referrer": referrer}
        return Requests.join(
            [
                stage.requests(
                    times + 0.1 * number,
                    stage.draw(statuses, count),
                    method=method,
                    target=[call.format(word) for word in stage.words(count)],
                    **own,
                )
                for number, (call, method) in enumerate(zip(calls, methods, strict=True))
            ]
        )

    if is_known:
        visitors = stage.background
        _replace_background(stage, calling, stage.between(0.5, 5))
        stage.background = Requests.join([visitors, stage.background])
    return calling(arrivals, stage.one_of(((200,), (200,), (200, 304), (200, 503))))


def _notification(stage: Stage) -> Requests:
    """A push wakes an app on every phone, fewer each second."""
    rate, fading = stage.between(60, 600), stage.between(2, 60)
    delays = stage.chance.exponential(fading, int(rate * fading))
    return _woken(stage, stage.start + delays[delays < stage.seconds], APPS[:3], is_known=stage.sometimes(0.8))


def _updaters(stage: Stage) -> Requests:
    """A fleet checks in on the hour, spread over a minute or so."""
    is_known = stage.sometimes(0.6)
    agents = [*APPS[3:], *TOOLS[:3] * is_known]
    return _woken(stage, stage.arrivals(stage.between(40, 500)), agents, is_known=is_known)


def _on_the_minute(stage: Stage) -> Requests:
    """Cron jobs, apps or open pages all ask at once, and are done in a second or two."""
    arrivals = stage.start + stage.chance.exponential(stage.between(0.2, 1), stage.whole(150, 2000))
    agents, referrer = stage.one_of(((TOOLS[:3], ABSENT), (APPS, ABSENT), (BROWSERS, "https://shop.example/live")))
    return _woken(stage, arrivals, agents, is_known=stage.sometimes(0.5), referrer=referrer)


def _replace_background(stage: Stage, make: Callable[[Times], Requests], rate: float) -> None:
    history = min(stage.history, 120)
    count = 20 + int(rate * (history + stage.seconds))
    stage.background = make(np.sort(stage.chance.uniform(stage.start - history, stage.start + stage.seconds, count)))
    stage.background.text[:, TEXT_FIELDS.index("size")] = ""


def _marked(stage: Stage, requests: Requests) -> Requests:
    requests.text[:, TEXT_FIELDS.index("size")] = SIMULATED
    requests.text[:, TEXT_FIELDS.index("forwarded")] = ""
    return requests[requests.time < stage.start + stage.seconds]


KINDS: dict[str, Callable[[Stage], Requests]] = {
    "whole pages": _whole_pages,
    "pages alone": _pages_alone,
    "many visits": _many_visits,
    "more of the same": _more_of_the_same,
    "app": _app,
    "newsletter": _newsletter,
    "crawler": _crawler,
    "scanner": _scanner,
    "guesser": _guesser,
    "link previews": _link_previews,
    "gallery": _gallery,
    "notification": _notification,
    "updaters": _updaters,
    "on the minute": _on_the_minute,
}
UNTAUGHT = ("updaters", "on the minute")
"""In one window these are a flood's like. What tells them apart is their end, or that the site knows their calls."""
