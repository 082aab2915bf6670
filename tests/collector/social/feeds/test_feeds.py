"""The feeds, against servers on loopback."""

import asyncio
import json
import logging
import time
from contextlib import nullcontext
from dataclasses import replace

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from floodline_collector.model.post import Post
from floodline_collector.model.service import Service
from floodline_collector.social.feeds.bluesky import Batch, BlueskyFeed
from floodline_collector.social.feeds.inbox import FeedProblem, Inbox, keyword_pattern
from floodline_collector.social.feeds.mastodon import MastodonFeed
from floodline_collector.social.feeds.polling import Api
from floodline_collector.social.feeds.x import XFeed
from floodline_collector.social.jobs import social_jobs
from floodline_collector.social.settings import BlueskySettings, MastodonSettings, SocialSettings, XSettings
from floodline_common.times import DAY, format_time, parse_time
from support.feeds import account_deleted, commit, http_api, jetstream

SHOP = Service(name="shop", keywords=("acme",), accounts=("@AcmeHelp", "did:plc:acme"))
TOKEN = "s3cret-t0ken"


@pytest.fixture
def store_location(tmp_path):
    return str(tmp_path / "floodline.db")


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    return tmp_path / "token"


def posts(store):
    return store.posts.between("shop", 0, 4e9)


def poll(kind, feed_settings, store, service=SHOP, times=1):
    """As a collector that has just started would."""

    async def run():
        async with httpx.AsyncClient() as client:
            api = Api(client, feed_settings.url, feed_settings.token_file)
            for _ in range(times):
                await kind(feed_settings, Inbox(store, "test", DAY), [service]).poll(api, service)

    asyncio.run(run())


def run_until(store, social, done, service=SHOP):
    async def run():
        (job,) = social_jobs(store, social, [service])[1:]
        task = asyncio.create_task(job.run())
        async with asyncio.timeout(60):
            while not done():
                assert not task.done(), task.exception()
                await asyncio.sleep(0.02)
        task.cancel()

    asyncio.run(run())


def recorded(shared_data, name):
    reply = json.loads((shared_data / "posts" / "api" / name).read_bytes())
    return 200, reply["headers"], reply["body"]


def test_no_feed_runs_unless_it_is_configured(store):
    assert [job.name for job in social_jobs(store, SocialSettings(), [SHOP])] == ["public signal"]


def test_keywords_match_whole_words():
    pattern = keyword_pattern(Service(keywords=("M1", "big bank", "微信")))
    texts = ["is m1 down", "#M1down", "@M1.", "Big\nBank!", "我的微信崩了", "the M11 road", "am1", "bank"]
    assert [bool(pattern.search(text)) for text in texts] == [True] * 5 + [False] * 3


@pytest.mark.parametrize("path", ["/subscribe", "/xrpc/network.bsky.jetstream.subscribeEvents"])
def test_jetstream_matches_deletes_and_resumes(store, path):
    now, second = int(time.time()), {"second_format": path != "/subscribe"}
    frames = [
        commit("did:plc:ann", "1", "Acme is down", now - 9, written=now + DAY, **second),
        commit("did:plc:bob", "1", "acme?", now - 8, **second),
        *("not json", "[1]", {"time_us": "x"}, commit("did:plc:cy", "1", 7, now - 8, **second)),
        commit("did:plc:cy", "2", "about something else", now - 7, **second),
        commit("did:plc:cy", "3", "acme, brought over", now - 7, written=now - 900 * DAY, **second),
        commit("did:plc:acme", "1", "acme is on it", now - 6, **second),
        commit("did:plc:gone", "1", "acme, goodbye", now - 6, **second),
        account_deleted("did:plc:gone", now - 5, **second),
        commit("did:plc:bob", "1", None, now - 5, **second),
    ]
    with jetstream(frames, hang_up=True) as server:
        social = SocialSettings(bluesky=BlueskySettings(url=server.url + path))
        run_until(store, social, lambda: any("ended" in feed.problem for feed in store.posts.feed_health()))
        heard = store.posts.feed_health()[0].last_heard
        run_until(store, social, lambda: store.posts.feed_health()[0].last_heard > heard)
    assert [(p.text, now - p.time, p.by_company) for p in posts(store)] == [
        ("Acme is down", 9, False),
        ("acme is on it", 6, True),
    ]
    wanted = (
        {"kinds": ["commit", "account"], "collections": ["app.bsky.feed.post"]}
        if second["second_format"]
        else {"wantedCollections": ["app.bsky.feed.post"]}
    )
    assert [server.queries[0], server.queries[-1]] == [wanted, wanted | {"cursor": [str((now - 10) * 10**6)]}]


def test_jetstream_as_recorded(store, shared_data):
    frames = (shared_data / "posts" / "api" / "jetstream_v1.jsonl").read_text().splitlines()
    texts = [json.loads(frame).get("commit", {}).get("record", {}).get("text", "") for frame in frames]
    expected = {text.strip() for text in texts if "the" in text.lower().split()}
    with jetstream(frames, hang_up=True) as server:
        social = SocialSettings(bluesky=BlueskySettings(url=server.url + "/subscribe"))
        ended = lambda: any(feed.problem for feed in store.posts.feed_health())  # noqa: E731
        run_until(store, social, ended, Service(name="shop", keywords=("the",)))
    assert expected and {post.text for post in posts(store)} == expected


_KEYS = st.sampled_from(["payload", "commit", "record", "did", "rkey", "text", "createdAt", "account", "time_us"])
_VALUES = st.recursive(st.none() | st.integers() | st.text(max_size=5), lambda v: st.dictionaries(_KEYS, v, max_size=3))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(_KEYS, _VALUES)
def test_a_damaged_frame_gives_a_whole_post_or_none(store, key, value):
    frame, batch = commit("did:plc:ann", "1", "acme"), Batch()
    for holder in (frame["commit"]["record"], frame["commit"], frame):
        if key in holder or holder is frame:
            holder[key] = value
            break
    BlueskyFeed(BlueskySettings(), Inbox(store, "test", DAY), [SHOP]).take(json.dumps(frame), batch)
    assert [post.text for post in batch.posts[SHOP]] in ([], ["acme"])


def mastodon(numbers, tagged=True):
    """A timeline answers `min_id` with the posts just after it. Search always gives the newest."""

    def answer(path, query):
        searching = path == "/api/v2/search"
        ids = [n for n in sorted(numbers) if int(query.get("min_id", 0)) < n < int(query.get("max_id", 10**9))]
        page = [
            {
                "id": str(n),
                "created_at": format_time(began + n),
                "content": f"<p>acme {n}</p>",
                "account": {"acct": "a"},
            }
            for n in reversed(ids[:40] if "min_id" in query and not searching else ids[-40:])
        ]
        return {"statuses": page} if searching else page * tagged

    began = int(time.time()) - 3000
    return answer


def test_mastodon_pages_resumes_and_notices_deletions(store):
    numbers = set(range(1, 60))
    with http_api(mastodon(numbers)) as server:
        feed = MastodonSettings(url=server.url)
        poll(MastodonFeed, feed, store)
        assert len(posts(store)) == 59
        numbers.update(range(60, 200))
        poll(MastodonFeed, feed, store)
        numbers.remove(190)
        server.requests.clear()
        poll(MastodonFeed, feed, store)
    assert [post.text for post in posts(store)] == [f"acme {n}" for n in sorted(numbers)]
    assert server.requests == [("/api/v1/timelines/tag/acme", {"limit": "40"}, None)]


def test_mastodon_searches_the_text_with_a_token(store, token_file):
    with http_api(mastodon({1, 2})) as server:
        poll(MastodonFeed, MastodonSettings(url=server.url, token_file=token_file), store)
    assert server.requests[-1] == (
        "/api/v2/search",
        {"limit": "40", "q": "acme", "type": "statuses"},
        f"Bearer {TOKEN}",
    )
    assert len(posts(store)) == 2


@pytest.mark.parametrize("burst", [200, 1000])
def test_mastodon_search_keeps_a_whole_burst_though_more_comes_meanwhile(store, token_file, burst):
    numbers = {1}
    with http_api(mastodon(numbers, tagged=False)) as server:
        feed = MastodonSettings(url=server.url, token_file=token_file)
        for newest in (1, burst + 1, burst + 100):
            numbers.update(range(1, newest + 1))
            poll(MastodonFeed, feed, store)
            assert posts(store)[-1].id == str(newest)
        server.requests.clear()
        poll(MastodonFeed, feed, store)
    assert (len(posts(store)), len(server.requests)) == (burst + 100, 2)


@pytest.mark.parametrize(
    ("scopes", "closed", "missing"),
    [
        ("read:search", False, None),
        ("read:search read:statuses", True, None),
        ("read:search", True, "read:statuses"),
        ("read:statuses", False, "read:search"),
    ],
)
def test_mastodon_reads_all_that_the_token_allows_and_names_a_missing_scope(store, token_file, scopes, closed, missing):
    def answer(path, query):
        scope = "read:search" if "search" in path else "read:statuses"
        if server.requests[-1][2] and scope not in scopes:
            return 403, {}, {"error": "This action is outside the authorized scopes"}
        if not server.requests[-1][2] and closed:
            return 422, {}, {"error": "This method requires an authenticated user"}
        return mastodon({1 if "search" in path else 2})(path, query)

    with http_api(answer) as server, pytest.raises(FeedProblem, match=missing) if missing else nullcontext():
        poll(MastodonFeed, MastodonSettings(url=server.url, token_file=token_file), store)
    assert [post.id for post in posts(store)] == {None: ["1", "2"], "read:statuses": ["1"], "read:search": ["2"]}[
        missing
    ]


def test_mastodon_knows_the_companys_account_on_its_own_server(store):
    """A server leaves its own domain out of an account's name."""
    with http_api(mastodon({1})) as server:
        poll(MastodonFeed, MastodonSettings(url=server.url), store, replace(SHOP, accounts=("@A@127.0.0.1",)))
    assert [post.by_company for post in posts(store)] == [True]


def test_mastodon_does_not_search_for_a_blank_keyword(store, token_file):
    with http_api(mastodon({1})) as server:
        feed = MastodonSettings(url=server.url, token_file=token_file)
        poll(MastodonFeed, feed, store, replace(SHOP, keywords=("acme", "")))
    assert [query.get("q") for path, query, _ in server.requests if "search" in path] == ["acme"]


def test_mastodon_as_recorded(store, shared_data):
    status, headers, body = recorded(shared_data, "mastodon_tag_timeline.json")
    body[0]["created_at"] = format_time(time.time())
    with http_api(lambda *_: (status, headers, body)) as server:
        poll(MastodonFeed, MastodonSettings(url=server.url), store, times=2)
    assert [(post.id, post.text.split()[0]) for post in posts(store)] == [(body[0]["id"], "#hoot")]


def x_search(numbers, failing=()):
    def answer(path, query):
        if query.get("next_token") in failing:
            return 503, {}, b"<html>"
        if "author_id" in query.get("post.fields", ""):
            return 400, {}, {"title": "Invalid Request"}
        ids = [
            n
            for n in sorted(numbers, reverse=True)
            if int(query.get("since_id", 0)) < n < int(query.get("next_token", 10**9))
        ]
        page = ids[: int(query["max_results"])]
        answer.read += len(page)
        data = [{"id": str(n), "text": "acme", "author_id": str(n), "created_at": format_time(began + n)} for n in page]
        users = [{"id": str(n), "username": f"user{n}"} for n in page if query.get("expansions") == "author_id"]
        if not users and "author_id" not in query.get("tweet.fields", ""):
            data = [post | {"author_id": None} for post in data]
        answer.read += len(users)
        meta = {"result_count": len(page)} | ({"newest_id": str(page[0])} if page else {})
        return ({"data": data, "includes": {"users": users}} if page else {}) | {
            "meta": meta | ({"next_token": str(page[-1])} if len(ids) > len(page) else {})
        }

    began, answer.read = int(time.time()) - 1000, 0
    return answer


def test_x_pays_for_nothing_twice_across_failures_and_restarts(store, token_file):
    numbers, failing = set(range(1, 6)), {"156"}
    with http_api(answer := x_search(numbers, failing)) as server:
        feed = XSettings(url=server.url, token_file=token_file)
        poll(XFeed, feed, store)
        numbers.update(range(6, 256))
        with pytest.raises(FeedProblem, match="HTTP 503"):
            poll(XFeed, feed, store)
        failing.clear()
        poll(XFeed, feed, store, times=3)
    assert len(posts(store)) == answer.read == 255
    assert [query.get("since_id") for _, query, _ in server.requests] == [None, "5", "5", "5", "5", "255", "255"]
    assert server.requests[0][1]["query"] == '("acme") -is:retweet -from:acmehelp'


@pytest.mark.parametrize(("fields", "count"), [("tweet.fields", 130), ("post.fields", 65)])
def test_x_learns_the_authors_and_keeps_to_its_budget_across_restarts(store, token_file, fields, count):
    with http_api(answer := x_search(set(range(1, 500)))) as server:
        feed = XSettings(url=server.url, token_file=token_file, monthly_reads=130, fields_parameter=fields)
        for _ in range(2):
            with pytest.raises(FeedProblem, match="budget"):
                poll(XFeed, feed, store)
    assert (len({post.author for post in posts(store)}), answer.read) == (count, 130)


def x_post(number):
    millisecond = (int(time.time()) - 3 * DAY + number * 4000) * 1000
    return Post(str(int(millisecond - 1_288_834_974_657) << 22), millisecond / 1000, f"acme {number}")


def x_compliance(results, files_at):
    """A job is in progress when it is first asked about after its upload, and then complete."""

    def answer(path, query):
        if path == "/2/tweets/search/recent":
            return {"meta": {"result_count": 0}}
        if path == "/upload":
            answer.uploaded += query["PUT"].split()
            states[:] = ["in_progress", "complete"]
            return b""
        if path == "/download":
            return "".join(json.dumps(result) + "\n" for result in results).encode() + b"[not json"
        assert (path, query) in [("/2/compliance/jobs", {"POST": '{"type":"tweets"}'}), ("/2/compliance/jobs/7", {})]
        links = {"upload_url": f"{files_at()}/upload?signature=s", "download_url": f"{files_at()}/download"}
        return {"data": {"id": "7", "status": states.pop(0) if states else "created", **links}}

    states, answer.uploaded = [], []
    return answer


def test_x_posts_follow_their_deletion_and_imported_ones_are_not_sent(store, token_file):
    *own, other = (x_post(number) for number in range(6))
    Inbox(store, "x", DAY).deliver({SHOP: own}, {})
    store.posts.add("shop", [other])
    results = [
        {"id": own[0].id, "action": "delete", "reason": "deleted"},
        {"id": own[1].id, "action": "delete", "reason": "protected"},
        {"id": own[2].id, "action": "scrub_geo", "reason": "geo_scrubbed"},
        {"id": own[3].id, "action": "delete", "reason": "scrub_geo"},
        {"id": other.id, "action": "delete", "reason": "deleted"},
    ]
    with http_api(answer := x_compliance(results, lambda: server.url)) as server:
        social = SocialSettings(x=XSettings(url=server.url, token_file=token_file, interval=0.01))
        run_until(store, social, lambda: len(posts(store)) < 6)
        asked = len(server.requests)
        run_until(store, social, lambda: len(server.requests) > asked + 3)
    assert [post.id for post in posts(store)] == [post.id for post in (*own[2:], other)]
    assert answer.uploaded == [post.id for post in own]


@pytest.mark.parametrize("named", [True, False])
def test_x_files_go_only_to_a_host_that_is_named_and_without_the_token(store, token_file, caplog, named):
    Inbox(store, "x", DAY).deliver({SHOP: [post := x_post(0)]}, {})
    answer = x_compliance([{"id": post.id, "action": "delete"}], lambda: files.url)
    with http_api(answer) as server, http_api(answer) as files:
        storage = files.url if named else None
        feed = XSettings(url=server.url, token_file=token_file, interval=0.01, storage_url=storage)
        run_until(store, SocialSettings(x=feed), lambda: not posts(store) or "storage_url" in caplog.text)
    assert [token for _, _, token in files.requests] == [None, None] * named
    assert store.posts.feed_health()[0].problem == ""


def test_x_has_no_storage_host_unless_one_is_named(token_file):
    assert XSettings(token_file=token_file).storage_url is None


def test_x_as_recorded_without_times(store, token_file, shared_data):
    status, headers, body = recorded(shared_data, "x_recent_search.json")
    with http_api(lambda *_: (status, headers, body)) as server:
        poll(XFeed, XSettings(url=server.url, token_file=token_file), store)
    assert len(posts(store)) == len(body["data"])
    # Each of these posts begins with the time at which it was sent.
    assert all(abs(post.time - parse_time(post.text[:19], 0)) < 5 for post in posts(store) if post.text[:2] == "20")


@pytest.mark.parametrize("name", ["x-rate-limit", "x-ratelimit"])
def test_a_used_up_rate_limit_is_waited_out(store, name):
    reset = int(time.time()) + 600
    headers = {f"{name}-remaining": "0", f"{name}-reset": reset if name == "x-rate-limit" else format_time(reset)}
    with http_api(lambda *_: (200, headers, [])) as server, pytest.raises(FeedProblem) as problem:
        poll(MastodonFeed, MastodonSettings(url=server.url), store, times=2)
    assert (len(server.requests), problem.value.retry_at) == (1, reset)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, {}, {"detail": TOKEN}), "token"),
        ((429, {}, {"type": "https://api.x.example/2/problems/usage-capped"}), "usage cap"),
        ((302, {"Location": "/elsewhere"}, b""), "HTTP 302"),
        ((200, {}, b"<html>"), "not JSON"),
        ((200, {}, b" " * 9_000_000), "larger than"),
    ],
    ids=["refused", "capped", "redirected", "html", "huge"],
)
def test_a_failing_feed_shows_why_and_never_its_token(store, token_file, caplog, reply, cause):
    caplog.set_level(logging.DEBUG, "floodline_collector")
    caplog.set_level(logging.DEBUG, "httpx")
    with http_api(lambda *_: reply) as server:
        run_until(
            store, SocialSettings(x=XSettings(url=server.url, token_file=token_file)), lambda: cause in caplog.text
        )
    (health,) = store.posts.feed_health()
    assert cause in health.problem and not health.alive(time.time())
    assert TOKEN not in caplog.text + health.problem and len(server.requests) == 1


def test_a_token_is_not_sent_in_the_clear(token_file):
    with pytest.raises(ValueError, match="https"):
        MastodonSettings(url="http://social.example", token_file=token_file)
