import pickle
import random
from ipaddress import ip_network

import pytest

from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.offline import read_logs, read_requests
from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.flood.bounds import is_overwhelming, is_routine, without_false_names
from floodline_agent.requests.flood.features import measure
from floodline_agent.requests.witness import MAX_SITES, RequestWitness
from floodline_agent.uplink.outcomes import Outcomes
from floodline_common.inputs import InputTally
from floodline_proto.v1.conditions_pb2 import STATE_DEGRADED, STATE_DOWN, STATE_SERVED
from support.access_logs import (
    AGENTS,
    FLOOD_START,
    PAGES,
    PROXY,
    START,
    combined,
    during_the_flood,
    flood,
    through_proxy,
    visits,
    with_host,
    write_log,
)
from support.log_lines import Watched


class Judged:
    def __init__(self, conditions, notes=()):
        self.conditions, self.notes = conditions, notes
        self.flooded = [one for one in conditions if one.requests.floods]
        self.floods = [flood for one in self.flooded for flood in one.requests.floods]
        self.harm = [one for one in map(Outcomes().add, (one for one in conditions if one.tried)) if one]

    @property
    def fingerprint(self):
        return max((flood.fingerprint for flood in self.floods), key=lambda fingerprint: fingerprint.requests)

    @property
    def named_clients(self):
        listed = [client for match in self.fingerprint.matches for client in match.clients]
        return {*listed, *(share.name for share in self.fingerprint.clients)}


@pytest.fixture
def judge(tmp_path):
    def judged(*files, line=combined, **settings):
        paths = (write_log(tmp_path / f"{number}.log", hits, line) for number, hits in enumerate(files))
        tallies = [InputTally(path, "logs") for path in paths]
        return Judged(list(read_logs(tallies, LogSettings(**settings), near=None)), tallies[0].notes)

    return judged


def are_bots(clients):
    return bool(clients) and all(client.startswith("198.18.") for client in clients)


@pytest.mark.parametrize(
    ("attack", "path"),
    [
        ({"target": "/", "bots": 3}, "/"),
        ({"target": "/shop", "bots": 5000, "status": 403}, "/shop"),
        ({"target": "/?{}", "rate": 40, "bots": 250, "status": 499}, "/"),
        ({"target": "/login", "method": "POST", "status": 444}, "/login"),
        ({"target": "/wiki/{}", "status": 404}, "/wiki/*"),
        ({"rate": 2000, "seconds": 4}, "/search"),
    ],
)
def test_a_flood_is_found_within_5_s_with_its_path_and_its_bots(judge, attack, path):
    judged = judge(visits() + flood(**attack))
    assert FLOOD_START < judged.flooded[0].end <= FLOOD_START + 5
    assert judged.floods[-1].since == FLOOD_START
    assert judged.floods[-1].requests_per_second == pytest.approx(attack.get("rate", 200), rel=0.05)
    assert judged.floods[-1].usual_requests_per_second == pytest.approx(2.5, rel=0.1)
    assert judged.fingerprint.paths[0].name == path and are_bots(judged.named_clients)
    assert not judged.harm and any(one.state == STATE_SERVED and one.start > FLOOD_START for one in judged.conditions)


@pytest.mark.parametrize(("period", "bots"), [(2, 60), (10, 60), (10, 20_000)])
def test_a_flood_in_pulses_of_one_second_is_found(judge, period, bots):
    pulses = [hit for hit in flood("/", 300, 4 * period, bots) if int(hit.time - FLOOD_START) % period == 0]
    judged = judge(visits(seconds=170) + pulses)
    assert judged.flooded[0].end <= FLOOD_START + 1 + period * (1 if bots == 60 else 3)
    assert {one.since for one in judged.floods} == {FLOOD_START} and are_bots(judged.named_clients)


def test_a_crowd_that_a_flood_joins_is_not_named_with_it(judge):
    crowd = visits(FLOOD_START - 10, 25, rate=30, network="198.19")
    assert are_bots(judge(visits() + crowd + flood("/", rate=400, bots=200)).named_clients)


def test_a_scanner_that_runs_during_a_flood_is_not_named_with_it(judge):
    scan = from_(flood("/{}.php", rate=30, seconds=6, status=404), ["198.19.0.1"])
    assert are_bots(judge(visits() + scan + flood("/", seconds=6, bots=600)).named_clients)


def test_bots_that_ask_for_as_many_rare_assets_as_pages_are_named(judge):
    attack = flood("/", seconds=6, bots=5, status=403) + flood("/{}.jpg", 300, seconds=6, bots=5, status=403)
    assert are_bots(judge(visits() + attack).named_clients)


def test_an_excerpt_that_holds_only_the_flood_is_enough(judge):
    judged = judge(flood(seconds=3))
    assert judged.floods and not judged.floods[0].HasField("usual_requests_per_second")


def test_a_crowd_is_a_surge_and_is_harm_only_if_its_visitors_fail(judge):
    crowd = visits(FLOOD_START, 25, rate=60, network="198.19")
    judged = judge(visits() + crowd)
    assert not judged.floods and not judged.harm and "up to 305 a second" in judged.notes[0]
    judged = judge(visits() + [hit._replace(status=502) if n % 2 else hit for n, hit in enumerate(crowd)])
    assert not judged.floods and (judged.harm[-1].state, judged.harm[-1].lasting) == (STATE_DEGRADED, True)


@pytest.mark.parametrize("referrer", [{}, {"referrer": ""}], ids=["with referrers", "without"])
@pytest.mark.parametrize("history", [visits(), []], ids=["known", "in an excerpt"])
def test_a_crowd_behind_a_proxy_that_names_nobody_is_no_flood(judge, history, referrer):
    crowd = visits(FLOOD_START, 8, rate=60, network="198.19", agent=AGENTS[0])
    crowd = [hit._replace(target="/promotion" + hit.target) for hit in crowd]
    assert not judge([hit._replace(**referrer) for hit in from_(history + crowd, [PROXY])]).floods


def test_a_flood_of_one_asset_behind_such_a_proxy_is_no_crowd(judge):
    attack = flood("/logo.png", 400, 6, referrer=OWN_PAGE) + flood("/news", 20, 6, referrer=OWN_PAGE)
    assert judge(from_(visits() + attack, [PROXY])).floods


def test_readers_who_come_by_no_link_and_go_are_a_flood_only_if_they_are_very_many(judge):
    assert not judge(visits() + flood("/", rate=60, seconds=8, bots=60_000)).floods
    assert judge(visits() + flood("/", rate=200, seconds=8, bots=60_000)).floods


def test_a_fast_crawl_is_no_flood_unless_it_asks_for_what_is_not_there(judge):
    assert not judge(visits() + flood("/{}/{}", 80, 8, bots=20)).floods
    assert judge(visits() + flood("/{}", 130, 8, bots=5, status=404, agent="ExampleBot/2.1")).floods


@pytest.mark.parametrize(("rate", "is_a_flood"), [(400, False), (600, True)])
def test_one_scanner_is_a_flood_only_from_500_a_second(judge, rate, is_a_flood):
    assert bool(judge(visits() + flood("/{}", rate, 8, bots=1, status=404)).floods) == is_a_flood


def test_one_scanner_behind_several_balancers_is_no_flood(judge):
    assert not judge(from_(flood("/{}.php", 75, 10, status=404, agent=AGENTS[0]), CDN[:4])).floods


@pytest.mark.parametrize("rate", [3, 15, 60])
def test_one_scanner_that_meets_a_rate_limit_is_no_harm(judge, rate):
    judged = judge(visits(seconds=240) + flood("/{}/{}.php", rate, seconds=100, bots=1, status=503))
    assert not judged.harm and not judged.floods


@pytest.mark.parametrize(("fate", "state"), [({"status": 504}, STATE_DOWN), ({"seconds": 4}, STATE_DEGRADED)])
@pytest.mark.parametrize("attack", [[], flood(seconds=30)], ids=["alone", "in a flood that is served"])
def test_other_visitors_who_fail_or_wait_are_harm(judge, attack, fate, state):
    worst = judge(during_the_flood(visits(), **fate) + attack).harm[-1]
    assert (worst.state, worst.lasting) == (state, True) and worst.tried < 100


@pytest.mark.parametrize(
    "others",
    [
        flood("/p/{}", rate=8, seconds=25, status=503, agent="ExampleBot/1.0"),
        flood("/{}", rate=4, seconds=25, bots=4, status=429),
        flood("/socket", rate=3, seconds=25, status=101),
    ],
    ids=["crawlers at a rate limit", "scanners at one", "WebSockets"],
)
def test_requests_that_no_visitor_waited_for_are_no_harm(judge, others):
    others = [hit._replace(seconds=300) if hit.status == 101 else hit for hit in others]
    assert all(one.state == STATE_SERVED for one in judge(visits() + others).harm)


@pytest.mark.parametrize("path", ["/api/changes", "/socket.io/"])
def test_long_polls_that_their_clients_close_are_no_harm_but_other_timeouts_are(judge, path):
    def held(hits):
        return [hit._replace(client=f"192.0.9.{n % 200}", seconds=25) for n, hit in enumerate(hits)]

    usual = held(flood(path, 1, 150, start=START, status=499) + flood(path, 2, 150, start=START))
    closed = held(flood(path, 10, 25, status=499))
    assert not judge(visits(rate=1) + usual + closed + flood(seconds=25)).harm
    assert judge(during_the_flood(visits(rate=1), status=499) + usual + closed).harm[-1].lasting


def test_a_quiet_site_that_fails_every_other_visitor_is_not_down(judge):
    pages = visits(seconds=240, rate=1)[::5]
    failing = during_the_flood(pages[::2], status=502)
    harm = judge(failing + pages[1::2]).harm
    assert {one.state for one in harm} == {STATE_DEGRADED} and harm[-1].lasting
    assert harm[-1].failed / harm[-1].tried == pytest.approx(0.5, abs=0.05)


def test_failures_that_are_usual_are_no_harm(judge):
    chance = random.Random(0)
    assert not judge([hit._replace(status=500) if chance.random() < 0.3 else hit for hit in visits(rate=4)]).harm


def test_a_trusted_proxy_s_clients_are_named_and_a_client_s_own_header_is_not_believed(judge):
    forged = [hit._replace(forwarded=f"192.0.2.5, {hit.forwarded}") for hit in through_proxy(flood())]
    judged = judge(through_proxy(visits()) + forged, trusted_proxies=(ip_network("10.0.0.0/8"),))
    assert are_bots(judged.named_clients) and not judged.fingerprint.proxies and not judged.notes


@pytest.mark.parametrize("forwarded", [{}, {"forwarded": "-"}], ids=["with the header", "without"])
@pytest.mark.parametrize("history", [visits(), []], ids=["known", "in an excerpt"])
def test_a_proxy_that_is_not_trusted_is_noticed_and_never_listed(judge, forwarded, history):
    judged = judge([hit._replace(**forwarded) for hit in through_proxy(history + flood())])
    assert list(judged.fingerprint.proxies) == [PROXY]
    assert not any(match.clients for match in judged.fingerprint.matches)
    assert not history or "--trusted-proxy" in judged.notes[0]


def test_a_trusted_proxy_that_names_no_clients_is_not_asked_for_again(judge):
    [note] = judge(from_(visits(), [PROXY]), trusted_proxies=(ip_network(PROXY),)).notes
    assert "X-Forwarded-For" in note and "--trusted-proxy" not in note


def test_bots_that_go_round_a_trusted_proxy_can_be_dropped_by_a_firewall(judge):
    judged = judge(through_proxy(visits()) + flood(), trusted_proxies=(ip_network(PROXY),))
    assert are_bots(judged.named_clients) and not judged.fingerprint.trusted_proxies


def test_bots_do_not_hide_by_claiming_to_be_proxies(judge):
    judged = judge(visits() + [hit._replace(forwarded=f"192.0.2.{n % 250}") for n, hit in enumerate(flood())])
    assert are_bots(judged.named_clients) and len(judged.named_clients) == 60


def from_(hits, addresses):
    return [hit._replace(client=addresses[number % len(addresses)]) for number, hit in enumerate(hits)]


CDN = [f"203.0.113.{number}" for number in range(1, 250)]
CLOUDFLARE = [f"172.68.{number // 250}.{1 + number % 250}" for number in range(1000)]


@pytest.mark.parametrize(
    "hits",
    [
        from_(visits(), CDN[:100]) + from_(flood(seconds=6), CDN),
        from_(flood(rate=1000, seconds=6), CLOUDFLARE),
        from_(flood(seconds=6), CDN[:1]),
        from_(flood(seconds=6), [f"10.0.{number}.4" for number in range(12)]),
        visits() + from_(flood(seconds=6), [PROXY]),
    ],
    ids=["a CDN", "more edges than the sample holds", "one public proxy", "many balancers", "a new balancer"],
)
def test_a_proxy_that_names_no_clients_is_never_listed(judge, hits):
    assert not any(match.clients for match in judge(hits).fingerprint.matches)


def polls(target="/api/status", start=START, seconds=8, rate=100, **fields):
    return flood(target, rate, seconds, bots=fields.pop("bots", 400), start=start, **fields)


def on_the_minute(**fields):
    return [hit for minute in (1, 2, 3) for hit in polls("/ping", START + 60 * minute, 2, 400, bots=60_000, **fields)]


OWN_PAGE = "https://shop.example/live"


@pytest.mark.parametrize(
    "hits",
    [
        polls(agent="Shop/5.1 (iOS 17)"),
        polls("/poll?_={}", referrer=OWN_PAGE),
        polls("/api/write", bots=6, method="POST", agent="Prometheus/2.45", status=204),
        polls(seconds=60, rate=15) + polls(start=START + 50, rate=70, bots=2000),
        visits() + polls("/hooks", FLOOD_START, rate=60, bots=12, method="POST", agent="Mailer Event API"),
        visits() + polls("/update.json", FLOOD_START, rate=400, bots=60_000, agent="Updater/2.3"),
        visits(seconds=200) + on_the_minute(agent="curl/8.5.0"),
    ],
    ids=["an app", "a page's script", "metrics", "more of the same", "webhooks", "updaters", "cron jobs"],
)
def test_a_site_s_own_clients_are_no_flood(judge, hits):
    assert not judge(hits).floods


def test_what_a_log_begins_with_and_goes_on_serving_is_its_usual(judge):
    steady, attack = polls(seconds=330, rate=30, bots=20), flood(start=START + 320, rate=400, seconds=6)
    judged = judge(steady + attack)
    assert {one.since for one in judged.floods} == {START + 320} and "taken for the usual" in judged.notes[0]


def mimic(hits):
    usual = visits()
    return [hit._replace(target=usual[number % len(usual)].target) for number, hit in enumerate(hits)]


@pytest.mark.parametrize(
    "attack",
    [
        flood("/?utm_source={}", seconds=6, bots=200, referrer="https://social.example/"),
        flood("/{}.jpg", seconds=6, status=404),
        flood("/{}/{}", seconds=6, rate=600, status=404, agent="ExampleBot/2.1"),
        mimic(flood(seconds=6, rate=1000, bots=30, referrer=OWN_PAGE)),
        flood("/item/{}", seconds=6, bots=100, agent="Shop/5.1 (iOS 17)"),
    ],
    ids=["a campaign's link", "missing images", "a crawler's name", "the usual mix", "an app's name"],
)
def test_a_disguise_does_not_hide_the_volume(judge, attack):
    judged = judge(visits() + attack)
    assert judged.flooded[0].end <= FLOOD_START + 5 and are_bots(judged.named_clients)


APP, CRAWLER = "okhttp/4.12.0", "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
ONCE_EACH = {"seconds": 6, "bots": 60_000}


@pytest.mark.parametrize(
    "attack",
    [
        flood("/api/login", 2000, status=503, agent=APP, **ONCE_EACH),
        flood("/api/login", 2000, agent=APP, **ONCE_EACH),
        flood("/api/login", 200, status=503, agent=APP, **ONCE_EACH),
        flood("/shop?x={}", 75, status=503, agent=CRAWLER, **ONCE_EACH),
        flood("/shop?x={}", 75, agent=CRAWLER, **ONCE_EACH),
        flood("/api/login", 300, agent=CRAWLER, **ONCE_EACH),
        flood("/login", 60, 6, bots=20, method="POST", agent=CRAWLER),
        flood("/item/{}", 300, status=503, agent=CRAWLER, **ONCE_EACH),
    ],
    ids=[
        "a new app, vast and failing",
        "a new app, vast and served",
        "a new app, failing",
        "a crawler that busts caches and fails",
        "a crawler that busts one page's cache",
        "a crawler that asks for one URL",
        "a crawler that posts",
        "a crawler that does not slow down",
    ],
)
def test_a_name_that_the_requests_belie_excuses_nothing(judge, attack):
    judged = judge(visits() + attack)
    assert judged.flooded[0].end <= FLOOD_START + 5 and are_bots(judged.named_clients)
    assert not judged.harm


def own_app():
    return flood("/api/feed", 1, 150, start=START, agent=APP, client="192.0.9.9")


def test_the_name_of_the_site_s_app_does_not_excuse_other_calls(judge):
    assert judge(visits() + own_app() + flood("/item/{}", 200, 6, bots=100, agent=APP)).floods


def last_surge(tmp_path, hits):
    surges = []
    witness = RequestWitness(lambda surge: surges.append(surge) or 0.65, Proxies())
    for requests in read_requests(InputTally(write_log(tmp_path / "log", hits), "logs"), LogSettings()):
        witness.add(requests)
    witness.judge()
    return surges[-1]


def named_in_turn(hits, agents):
    return [hit._replace(agent=agents[number % len(agents)]) for number, hit in enumerate(hits)]


@pytest.mark.parametrize(
    "attack",
    [
        flood("/login", seconds=4, bots=40, referrer=OWN_PAGE, agent=""),
        named_in_turn(flood("/login", seconds=4, bots=40, referrer=OWN_PAGE), ["A/1", "B/1", "C/1"]),
        flood("/{}", status=444, referrer=OWN_PAGE, **ONCE_EACH)[::2] + flood("/", 40, status=444, **ONCE_EACH),
        [
            hit._replace(target=("/a", "/b", "/c.png")[n % 3])
            for n, hit in enumerate(flood(referrer=OWN_PAGE, **ONCE_EACH))
        ],
    ],
    ids=["empty names", "changing names", "shut out all over the site", "all linked from the site itself"],
)
def test_what_no_visitors_would_send_is_a_flood_whatever_the_forest_says(tmp_path, attack):
    # Its usual addresses have several browsers each, so a new one may be a proxy too.
    surge = last_surge(tmp_path, named_in_turn(visits(), AGENTS[:2]) + attack)
    features = without_false_names(surge, measure(surge))
    assert is_overwhelming(surge, features) and not is_routine(surge, features)


@pytest.mark.parametrize(
    "surge",
    [
        own_app() + flood("/api/feed", 2000, agent=APP, **ONCE_EACH),
        own_app() + flood("/api/feed", 2000, status=503, agent=APP, **ONCE_EACH),
        flood("/{}/{}", 200, 6, bots=40, agent=CRAWLER),
        flood("/item/{}", 70, 8, bots=30, status=429, agent=CRAWLER),
        flood("/item/{}", 70, 8, bots=30, status=503, agent=CRAWLER),
        [hit for page in PAGES for hit in flood(page + "?colour={}", 10, 8, bots=40, agent=CRAWLER)],
        [hit for n in range(9) for hit in flood(f"/{n}.png", 20, 1 + n, bots=9000, agent="Mozilla/5.0 (ImageProxy)")],
    ],
    ids=[
        "a push",
        "a push that overloads the site",
        "a crawler",
        "one held by 429",
        "one held by 503",
        "one among filters",
        "a letter's images",
    ],
)
def test_a_surge_that_bears_out_its_name_is_no_flood(judge, surge):
    assert not judge(visits() + surge).floods


@pytest.mark.parametrize("history", [visits(), []], ids=["known", "in an excerpt"])
@pytest.mark.parametrize("lacks", [{}, {"referrer": ""}, {"agent": ""}, {"referrer": "", "agent": ""}], ids=str)
def test_the_bounds_need_no_feature_that_is_unknown(tmp_path, history, lacks):
    surge = last_surge(tmp_path, [hit._replace(**lacks) for hit in history + flood(seconds=4, bots=6)])
    chance = random.Random(0)
    known, outcomes = measure(surge), set()
    assert ("browser_share" in known) != ("agent" in lacks) and ("regular_share" in known) == bool(history)
    for _ in range(500):
        features = without_false_names(surge, {name: chance.choice((0, 0.4, 1, 20)) for name in known})
        outcomes.add((is_routine(surge, features), is_overwhelming(surge, features)))
    assert len(outcomes) > 1


def test_no_rule_names_a_path_that_the_log_lacks(judge):
    judged = judge(flood("", seconds=4, status=400))
    assert not any(match.paths for match in judged.fingerprint.matches)


def test_an_allowed_client_is_no_flood(judge):
    assert not judge(visits() + flood(), allow_clients=(ip_network("198.18.0.0/24"),)).floods


@pytest.mark.parametrize(
    ("target", "path"),
    [
        ("/search?token=SECRETxq&b={}", "/search"),
        ("/search?SECRETxq7777777777777777=1", "/search"),
        ("/files/SECRETxq81kd03mf8/x", "/files/*"),
        ("/reset/SECRETxq", "/reset/*"),
        ("/cart;jsessionid=SECRETxq", "/cart*"),
        ("/users/SECRETxq@example.net", "/users/*"),
        ("/go/next%3Fpass%3DSECRETxq", "/go/*"),
        ("/api/bot123456:SECRETxq/poll", "/api/*"),
        ("/t/eyJhbGciOi.SECRETxq.x", "/t/*"),
    ],
)
def test_no_query_value_or_token_leaves_the_host(judge, target, path):
    attack = flood(target, seconds=4, referrer="https://a.example/?SECRETxq", agent="Bot/1 SECRETxq81kd03mf8")
    judged = judge(visits(START + 100, 20) + attack)
    assert judged.fingerprint.paths[0].name == path
    assert not any(b"SECRETxq" in one.SerializeToString() for one in judged.conditions)


@pytest.mark.parametrize("agent", ["App/1 (+https://a.example/?key=SECRETxq)", "App/1 token=SECRETxq"])
def test_no_value_in_a_user_agent_leaves_the_host(judge, agent):
    judged = judge(flood(seconds=4, agent=agent))
    assert judged.floods and not any(b"SECRETxq" in one.SerializeToString() for one in judged.conditions)


def test_a_small_site_is_judged_against_its_own_usual(judge):
    large = visits(FLOOD_START - 15, 25, rate=100, network="198.19", host="large.example")
    judged = judge(visits(FLOOD_START - 15, 25) + large + flood(rate=100, seconds=6), line=with_host)
    assert {one.site for one in judged.floods} == {"shop.example"}


def test_a_flood_over_two_servers_logs_is_one(judge):
    hits = visits() + flood()
    assert judge(hits[::2], hits[1::2]).floods[-1].requests_per_second == pytest.approx(200, rel=0.05)


def test_memory_is_fixed_whatever_clients_send(tmp_path):
    hits = flood("/{}/" + "x" * 300, rate=400, seconds=25, bots=30_000)
    hits = [
        hit._replace(host=f"{number % 200 // 3}{hit.target[1:8] * (number % 2)}") for number, hit in enumerate(hits)
    ]
    witness, sizes = RequestWitness(always_a_flood, Proxies()), []
    for requests in read_requests(InputTally(write_log(tmp_path / "log", hits, with_host), "logs"), LogSettings()):
        witness.add(requests)
        witness.judge()
        floods = [site._flood for site in witness._sites.values() if site._flood]
        sizes.append(len(pickle.dumps([one._sample for one in floods])))
    assert len(witness._sites) <= MAX_SITES + 1 and 0 < sizes[-1] < 1.3 * sizes[len(sizes) // 2]


def always_a_flood(surge):
    return 1


def follow(tmp_path, hits_at, seconds, restart_at=None, stopped_for=0):
    (log := tmp_path / "access.log").touch()
    watched = Watched(tmp_path / "state", files=[str(log)])
    watched.poll(1)
    began = int(watched.now)
    for second in range(seconds):
        if second == restart_at:
            watched.stop()
            watched.start()
            watched.now += stopped_for
        with log.open("a") as file:
            file.writelines(map(combined, hits_at(int(watched.now), second)))
        watched.poll(1)
    watched.watcher.close()
    return Judged(watched.evidence), began


def test_a_running_agent_finds_a_flood_after_a_few_quiet_seconds(tmp_path):
    judged, began = follow(tmp_path, lambda now, n: flood("/", seconds=1, start=now) if n >= 4 else [], 10)
    assert judged.flooded[0].end <= began + 4 + 3


def test_an_agent_that_starts_beside_a_busy_api_takes_it_for_the_usual(tmp_path):
    assert not follow(tmp_path, lambda now, _: flood("/api/poll", seconds=1, bots=3, start=now), 10)[0].floods


def visits_and_then_a_flood(now, second):
    own = visits(now, 1, rate=1, seed=second, network=f"192.{second}")
    return own + (flood("/", seconds=1, start=now) if second >= 20 else [])


@pytest.mark.parametrize(("stopped_for", "is_found"), [(0, True), (7200, False)])
def test_the_usual_outlives_a_short_stop_so_a_flood_that_is_running_is_found(tmp_path, stopped_for, is_found):
    judged, _ = follow(tmp_path, visits_and_then_a_flood, 25, 20, stopped_for)
    assert bool(judged.floods) == is_found
    assert not is_found or judged.floods[0].usual_requests_per_second == pytest.approx(5, rel=0.2)


@pytest.mark.parametrize(
    "usual", ["1", "[1, 1, [], []]", "[-1, 1, [0, 0, 0, 0, 0], []]", "[1, 1, [0, 0, 0, 0, 0], [[1]]]"]
)
def test_a_damaged_usual_starts_afresh(tmp_path, caplog, usual):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/request-usual.json").write_text(f'{{"version": 1, "hosts": [[0, "", {{"": {usual}}}]]}}')
    follow(tmp_path, visits_and_then_a_flood, 2)
    assert "starts afresh" in caplog.text
