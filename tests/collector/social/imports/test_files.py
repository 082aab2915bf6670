import json
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline_collector.model.post import in_order
from floodline_collector.social.imports.dates import parse_stamp
from floodline_collector.social.imports.fields import Columns
from floodline_collector.social.imports.files import read_posts
from floodline_collector.social.imports.records import to_record
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.times import parse_time

WHEN = parse_time("2026-03-14T09:30:00Z", 0)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("posts") / "export"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        read.tally = InputTally(path, "posts")
        return read_posts(read.tally, **options)

    return read


@pytest.mark.parametrize(
    "stamp",
    [
        *("2026-03-14T09:30:00Z", "2026-03-14 09:30", "2026-03-14T10:30:00+01:00", "2026/03/14 09:30:00 UTC"),
        *("Sat Mar 14 09:30:00 +0000 2026", "Sat, 14 Mar 2026 09:30:00 GMT", "March 14, 2026 at 9:30 AM"),
        *("14/03/2026 09:30", "3/14/26 9:30 AM", "14.03.2026 09:30", "2026-03-14 05:30:00 EDT", "20260314093000"),
        *("1773480600", "1773480600000", "46095.395833333", "Sat Mar 14 2026 17:30:00 GMT+0800 (Singapore Time)"),
        *("Mar 14, 2026 1:30 AM (PST)", "2026-03-14 10:30:00 +0100 CET", "2026-03-14T10:30+01:00[Europe/Paris]"),
        "March 14, 2026 5:30 PM GMT+8 (Singapore Time)",
    ],
)
def test_spellings_of_a_time(read, stamp):
    assert [post.time for post in read(f'created_at,text\n"{stamp}",hello\n')] == [WHEN]


@pytest.mark.parametrize(
    "content",
    [
        "created_at,text,author\n2026-03-14T09:30:00Z,no wifi,ann\n",
        "\ufeffMy export\r\n\r\nTimestamp;Tweet Text;User Name\r\n;;\r\n2026-03-14 09:30;no wifi;@Ann\r\n",
        "sep=|\nDate|Time|Content|Screen_Name\n2026-03-14|09:30|no wifi|ann\n",
        "date,time,text,user\n2026-03-14 00:00:00,09:30:00,no wifi,ann\n",
        "date,time,text,user\n20260314,09:30,no wifi,ann\n",
        "Review Date;User;Review Body\n2026-03-14 09:30;ann;no wifi\n",
        "userName\tat\tcontent\nann\t2026-03-14 09:30:00\tno wifi",
        '[\n{"createdAt": "2026-03-14T09:30:00Z", "Text": "no wifi", "author": "ann"}\n]',
        '{\n"created_at": 1773480600,\n"text": "no wifi", "user": "ann"\n}',
        '{"created_at": "Sat Mar 14 09:30:00 +0000 2026", "full_text": "no wifi", "user": {"screen_name": "Ann"}}',
        '{"data": [{"id": "7", "created_at": "2026-03-14T09:30:00.000Z", "text": "no wifi", "author_id": "9"}],'
        ' "includes": {"users": [{"id": "9", "username": "ann"}]}}',
        '{"created_at": "2026-03-14T09:30:00Z", "content": "<p>no <a>wifi</a></p>", "account": {"acct": "ann"}}',
        'window.YTD.tweets.part0 = [\n{"tweet": {"created_at": "2026-03-14T09:30Z", "full_text": "no wifi",'
        ' "author": "ann"}}]',
        "Review Submit Date and Time,Review Text,Developer Reply Text,Reviewer\n"
        "2026-03-14T09:30Z,no wifi,sorry,ann\n".encode("utf-16"),
        '{"guild": {"name": "a"}, "roles": [{"name": "b"}, {"name": "c"}], "exportedAt": "2027-01-01", "messages":'
        ' [{"timestamp": "2026-03-14T09:30Z", "content": "no wifi", "author": {"id": "7", "name": "ann"}}]}',
        '{"messages": [{"date_unixtime": "1773480600", "from": "ann",'
        ' "text": ["no ", {"type": "bold", "text": "wifi"}]}]}',
        '{"data": {"children": [{"data": {"created_utc": 1773480600, "title": "no wifi", "selftext": "[removed]",'
        ' "author": "ann"}}]}}',
        '{"feed": {"entry": [{"updated": {"label": "2026-03-14T09:30Z"}, "content": {"label": "no wifi"},'
        ' "author": {"name": {"label": "ann"}}}]}}',
        '[{"ts": "1773480600.000000", "text": "no wifi", "user": "ann"}]',
    ],
)
def test_shapes_of_an_export(read, content):
    assert [(post.time, post.text, post.author) for post in read(content)] == [(WHEN, "no wifi", "ann")]
    assert (read.tally.records, read.tally.skipped) == (1, {})


@pytest.mark.parametrize(
    ("title", "body", "text"),
    [
        ("Down", "since noon", "Down\nsince noon"),
        ("Down", "", "Down"),
        ("Down si...", "Down since noon", "Down since noon"),
    ],
)
def test_a_title_is_joined_to_its_body(read, title, body, text):
    assert read(f"date,title,body\n2026-03-14,{title},{body}\n")[0].text == text


@pytest.mark.parametrize(
    ("header", "cells", "stars"),
    [
        ("Star Rating", ["1", "4.0", ""], [1, 4, None]),
        ("rating", ["★★☆☆☆", "5 stars", "ONE"], [2, 5, 1]),
        ("rating", ["2", "9", "10"], [1, 5, 5]),
        ("rating", ["20", "90", "100"], [None] * 3),
        ("score", ["1", "5", "3"], [1, 5, 3]),
        ("score", ["1", "1", "1"], [None] * 3),
        ("score", ["1", "5", "312"], [None] * 3),
        ("score,subreddit", ["1,a", "5,a", "3,a"], [None] * 3),
    ],
)
def test_a_rating_is_read_and_a_forums_votes_are_not(read, header, cells, stars):
    rows = "".join(f"2026-03-14,hello,{cell}\n" for cell in cells)
    assert [post.stars for post in read(f"date,text,{header}\n{rows}")] == stars


def test_columns_of_other_names_are_listed_and_can_be_named(read):
    export = "Bericht\nWann;Was;text\n2026-03-14 09:30;no wifi;other\n"
    with pytest.raises(FloodlineError, match=r"its columns are Wann, Was, text; .* --time-column and --text-column"):
        read(export)
    assert [(post.time, post.text) for post in read(export, columns=Columns("wann", "Was"))] == [(WHEN, "no wifi")]


def test_the_order_of_day_and_month_is_never_guessed(read):
    doubtful = "date,text\n03/04/2026 10:00,a\n"
    with pytest.raises(FloodlineError, match=r"03/04/2026.*day or the month first"):
        read(doubtful)
    april = parse_time("2026-04-03T10:00Z", 0)
    assert read(doubtful, day_first=True)[0].time == april
    assert read(doubtful + "25/04/2026 10:00,b\n")[0].time == april


def test_a_zone_is_for_times_that_name_none(read):
    posts = read("date,text\n2026-03-14 10:30,a\n2026-03-14T09:30Z,b\n", zone=ZoneInfo("Europe/Paris"))
    assert [post.time for post in posts] == [WHEN, WHEN]


def test_taking_utc_for_times_without_a_zone_is_said(read):
    read("date,text,user\n2026-03-14 09:30,a,ann\n")
    assert read.tally.notes == ["times have no zone: took UTC (--timezone overrides)"]
    read("date,text,user\n2026-03-14 09:30Z,a,ann\n")
    assert read.tally.notes == []


@pytest.mark.parametrize(("authors", "is_noted"), [(["Acme"] * 12, True), (["Acme"] * 11 + ["ann"], False)])
def test_one_author_for_all_posts_is_noted_since_no_outage_can_then_be_found(read, authors, is_noted):
    read("name,date,review\n" + "".join(f"{name},2026-03-14 09:{n:02}Z,down\n" for n, name in enumerate(authors)))
    assert any("one author" in note for note in read.tally.notes) == is_noted


@pytest.mark.parametrize("column", ["Created At (UTC)", "timestamp_utc"])
def test_a_column_that_is_named_utc_keeps_its_zone(read, column):
    assert read(f"{column},text\n2026-03-14 09:30,a\n", zone=ZoneInfo("Europe/Paris"))[0].time == WHEN


@pytest.mark.parametrize(("clock", "zone"), [("17:30 CST", "Asia/Shanghai"), ("15:00 IST", "Asia/Kolkata")])
def test_the_given_zone_settles_what_its_abbreviation_means(read, clock, zone):
    assert read(f"date,text\n2026-03-14 {clock},a\n", zone=ZoneInfo(zone))[0].time == WHEN


@pytest.mark.parametrize("last", ["still down", 'it is "down" again'])
def test_a_quote_that_is_never_closed_swallows_no_rows(read, last):
    texts = ['"never again', "no wifi", last]
    posts = read("date\ttext\tuser\n" + "".join(f"2026-03-14 09:30\t{text}\tann\n" for text in texts))
    assert [(post.text, post.author) for post in posts] == [(text, "ann") for text in texts]


def test_a_quoted_text_may_span_lines(read):
    assert [post.text for post in read('date,text\n2026-03-14,"no\n""wifi"", again"\n')] == ['no\n"wifi", again']


def test_ids_that_a_spreadsheet_has_rounded_merge_no_posts(read):
    posts = read("id,date,text,user\n1.23457E+18,3/14/2026 9:30,down,ann\n1.23457E+18,3/14/2026 9:30,down,bob\n")
    assert len(in_order(posts)) == 2


def test_an_endless_character_reference_stays_text():
    assert to_record({"text": "a &amp; &#66; &#" + "9" * 5000}).text.startswith("a & B &#999")


def test_bad_rows_are_counted_and_the_rest_are_kept(read):
    good = json.dumps({"created_at": WHEN, "text": "half a pair \ud83d and \0", "by_company": "TRUE"})
    bad = ['{"created_at": "soon", "text": "x"}', '{"created_at": 1}', "[" * 100_000, "7", '{"text": "cut o']
    (post,) = read("\n".join([good, "", *bad]))
    assert (post.text, post.by_company) == ("half a pair ? and", True)
    assert (read.tally.records, read.tally.skipped.total(), read.tally.first) == (6, 5, WHEN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"window.YTD.tweets.part0 = ", "empty"),
        (b"\xd4\xc3\xb2\xa1\x02\0\x04\0", "neither JSON Lines nor CSV|binary"),
        (b"Mar 14 09:30:00 web1 kernel: hello\n", "neither JSON Lines nor CSV"),
        (b"[Sat Mar 14 09:30:00 2026] [error] hello\n", "not valid JSON"),
        (b'{"level": "info"}\n', "no post with a time and a text: its columns are level"),
        (b"created_at,text\n09:30,a\n", "a time that cannot be read, such as '09:30'"),
    ],
)
def test_a_file_of_another_kind_is_named(read, content, cause):
    with pytest.raises(FloodlineError, match=f"export: .*{cause}"):
        read(content)


def test_reposts_are_known_by_text_or_by_field():
    rows = [{"text": "RT @a: hi"}, {"text": "hi", "referenced_tweets": [{"type": "retweeted"}]}, {"text": "hi"}]
    assert [to_record(row).repost for row in rows] == [True, True, False]


def test_recorded_replies_can_be_imported(read, shared_data):
    for name in ("mastodon_tag_timeline", "bluesky_searchPosts"):
        body = json.loads((shared_data / "posts" / "api" / f"{name}.json").read_bytes())["body"]
        posts = read(json.dumps(body, indent=1))
        assert len(posts) == read.tally.records > 0
        assert all(post.author and "<p>" not in post.text and post.author not in post.id for post in posts)


_FIELDS = st.sampled_from(["text", "created_at", "data", "user", "account", "content", "record", "includes", "users"])
_JSON = st.recursive(
    st.none() | st.floats() | st.text(max_size=9) | st.just("2026-03-14"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_FIELDS, inner, max_size=4),
)


@given(st.binary() | _JSON.map(json.dumps) | st.text('",;\n\r12:-ab').map("date,text\n".__add__))
def test_any_file_gives_posts_or_a_message(read, content):
    try:
        posts = read(content)
    except FloodlineError as error:
        assert str(error).startswith(f"{read.tally.path}: ")
    else:
        assert len(posts) + read.tally.skipped.total() == read.tally.records


@given(
    st.datetimes(datetime(1950, 1, 1), datetime(2150, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.integers(-48, 56).map(lambda quarters: timezone(timedelta(minutes=15 * quarters))),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S%z", "%a %b %d %H:%M:%S %z %Y", "%m/%d/%Y %I:%M:%S %p GMT%z"]),
)
def test_a_stamp_gives_its_time_unless_no_post_can_have_it(moment, zone, form):
    expected = moment.replace(microsecond=0).timestamp() if 1990 <= moment.year < 2100 else None
    assert parse_stamp(moment.astimezone(zone).strftime(form)) == expected


@given(st.text("0123456789/.:-+ TZMarPMGT", max_size=30))
def test_a_damaged_stamp_raises_nothing_and_gives_no_unlikely_time(damage):
    moment = parse_stamp(f"2026-03-14 09:30{damage}")
    assert moment is None or 1990 <= datetime.fromtimestamp(moment, UTC).year < 2100


@pytest.mark.parametrize(
    "post",
    [
        {"createdDateTime": 1773480600, "from": {"user": {"id": "ann"}}, "body": {"content": "<div>slow</div>"}},
        {"origin_server_ts": 1773480600000, "sender": "ann", "content": {"msgtype": "m.text", "body": "slow"}},
        {"created_at": 1773480600, "username": "ann", "cooked": "<p>slow</p>"},
        {"timestamp_created": 1773480600, "author": {"steamid": "ann"}, "review": "slow"},
        {"created_date": 1773480600, "creator": {"name": "ann"}, "text": "slow"},
        {"Review Created": 1773480600, "Reply Author": "bob", "Review Username": "ann", "Review Content": "slow"},
    ],
)
def test_the_text_and_the_author_wherever_an_export_keeps_them(read, post):
    [found] = read(json.dumps({"value": [post]}))
    assert (found.time, found.author, found.text) == (1773480600, "ann", "slow")


def test_json_in_a_fence_or_under_a_comment(read):
    text = json.dumps({"messages": [{"time": WHEN, "text": "slow"}]}, indent=1)
    assert read(f"```json\n{text}\n```\n") == read(f"// last night\n{text}") == read(text) != []
