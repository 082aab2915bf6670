import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.logs.parse.blocks import LogReader
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.offline import read_requests
from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests
from floodline_agent.requests.read.format_strings import layout_of
from floodline_agent.requests.traits import traits_of
from floodline_common.inputs import InputTally

TIME = 1_801_627_506
LOCAL, ISO, AGENT = "03/Feb/2027:05:05:06 +0100", "2027-02-03T04:05:06", "Mozilla/5.0 (X11) Gecko"
COMBINED = f'192.0.2.1 - - [{LOCAL}] "POST /a?b=1 HTTP/1.1" 503 612 "https://r.example/" "{AGENT}"'
WHOLE = {"referrer": "https://r.example/", "agent": AGENT, "size": "612"}
TIMED = WHOLE | {"duration": 0.25, "host": "shop.example"}
HEADERS = {"User-Agent": [AGENT], "Referer": ["https://r.example/"], "Status": ["200"], "Client-Ip": ["192.0.2.66"]}
CLOUDFRONT = (
    "2027-02-03\t04:05:06\tOSL50\t612\t192.0.2.1\tPOST\td1.cloudfront.net\t/a\t503\thttps://r.example/\t"
    "Mozilla/5.0%20(X11)%20Gecko\tb=1\t-\tError\tid\tshop.example\thttps\t90\t0.250\t-\tTLSv1.3"
)
FORMATS = {
    "common": (COMBINED.split(' "https')[0], {"referrer": "", "agent": ""}),
    "combined": (COMBINED, WHOLE),
    "with a host": (f"shop.example:443 {COMBINED}", WHOLE | {"host": "shop.example:443"}),
    "nginx's main": (f'{COMBINED} "junk, 203.0.113.5" rt=0.250', {"forwarded": "junk, 203.0.113.5", "duration": 0.25}),
    "ingress-nginx": (f"{COMBINED} 90 0.250 [shop-80] [] 10.0.0.5:80 612 0.249 503 ab", {"duration": 0.25}),
    "Traefik": (f'{COMBINED} 7 "web@docker" "http://10.0.0.5:80" 250ms', {"duration": 0.25, "forwarded": ""}),
    "an escaped quote": (COMBINED.replace("Gecko", r"\" 200 \\"), {"agent": r"Mozilla/5.0 (X11) \x22 200 \x5C"}),
    "in Docker's JSON": (json.dumps({"log": COMBINED + "\n", "time": f"{ISO}Z"}), WHOLE),
    "HAProxy": (
        "Feb  3 04:05:06 lb haproxy[1]: 192.0.2.1:4711 [03/Feb/2027:04:05:06.000] web~ app/a 0/0/1/249/250 503 612"
        ' - - ---- 1/1/1/1/0 0/0 {a|b} "POST https://shop.example/a?b=1 HTTP/2.0"',
        {"duration": 0.25},
    ),
    "Envoy": (
        f'[{ISO}.000Z] "POST /a?b=1 HTTP/2" 503 UH 0 612 250 - "203.0.113.5, 192.0.2.1"'
        f' "{AGENT}" "id" "shop.example" "-"',
        TIMED | {"referrer": ""},
    ),
    "uWSGI": (
        "[pid: 7|app: 0|req: 1/1] 192.0.2.1 () {40 vars in 700 bytes} [Wed Feb  3 04:05:06 2027] POST /a?b=1"
        " => generated 612 bytes in 250 msecs (HTTP/1.1 503) 2 headers in 80 bytes (1 switches on core 0)",
        {"duration": 0.25},
    ),
    "Nginx Proxy Manager": (
        f'[{LOCAL}] - 502, 502 503 - POST https shop.example "/a?b=1" [Client 192.0.2.1] [Length 612] [Gzip -]'
        f' [Sent-to 10.0.0.5] "{AGENT}" "https://r.example/"',
        WHOLE | {"host": "shop.example"},
    ),
    "AWS ALB": (
        f"h2 {ISO}.000000Z app/lb/01 192.0.2.1:4711 10.0.0.5:80 0.000 0.250 0.000 503 - 90 612"
        f' "POST https://shop.example:443/a?b=1 HTTP/2.0" "{AGENT}" - -',
        {"agent": AGENT, "host": "shop.example:443", "duration": 0.25},
    ),
    "IIS": (
        "#Software: Microsoft Internet Information Services 10.0\r\n"
        "#Fields: date time c-ip cs-method cs-uri-stem cs-uri-query cs(User-Agent) cs-host sc-status time-taken\r\n"
        "2027-02-03 04:05:06 192.0.2.1 POST /a b=1 Mozilla/5.0+(X11)+Gecko shop.example 503 250\r",
        {"agent": AGENT, "host": "shop.example", "duration": 0.25},
    ),
    "CloudFront without its header": (CLOUDFRONT, TIMED),
    "Cloudflare": (
        {"ClientIP": "192.0.2.1", "ClientRequestHost": "shop.example", "ClientRequestMethod": "POST"}
        | {"ClientRequestURI": "/a?b=1", "EdgeStartTimestamp": TIME * 10**9, "EdgeResponseStatus": 503}
        | {"OriginResponseStatus": 0, "ClientRequestUserAgent": AGENT, "EdgeTimeToFirstByteMs": 250},
        {"agent": AGENT, "host": "shop.example", "duration": 0.25},
    ),
    "Caddy": (
        {"ts": float(TIME), "logger": "http.log.access", "duration": 0.25, "size": 612, "status": 503}
        | {
            "request": {"remote_ip": "192.0.2.1", "method": "POST", "host": "shop.example", "uri": "/a?b=1"}
            | {"headers": HEADERS}
        },
        TIMED,
    ),
    "Traefik's JSON": (
        {"ClientHost": "192.0.2.1", "DownstreamStatus": 503.0, "Duration": 250_000_000, "RequestMethod": "POST"}
        | {"RequestPath": "/a?b=1", "StartUTC": f"{ISO}Z", "OriginStatus": 0},
        {"duration": 0.25},
    ),
    "nginx's JSON": (
        {"@timestamp": f"{ISO}+00:00", "remote_addr": "192.0.2.1", "request": "POST /a?b=1 HTTP/1.1", "uri": "/a"}
        | {"http_status": "503", "http_referer": "", "request_time": "0.250"},
        {"referrer": "-", "duration": 0.25},
    ),
    "logfmt": (
        f'time={ISO}Z method=POST path="/a?b=1" ua="x status=200" remote_addr=192.0.2.1 status=503 duration=250ms',
        {"duration": 0.25},
    ),
}
GIVEN = {
    "$time_iso8601|$status|$remote_addr:$remote_port|$request_method $host$request_uri|"
    "$request_time|$http_user_agent": (f"{ISO}+00:00|503|192.0.2.1:4711|POST shop.example/a?b=1|0.250|{AGENT}"),
    "log_format own '$msec $upstream_addr $host $remote_addr '\n"
    '  \'"$request" $status $request_time "$http_user_agent"\';': (
        f'{TIME}.000 10.0.0.5:80, 10.0.0.6:80 shop.example 192.0.2.1 "POST /a?b=1 HTTP/1.1" 503 0.250 "{AGENT}"'
    ),
    r'LogFormat "%{%Y-%m-%d %H:%M:%S}t\t%>s %D %V %a %m %U%q \"%{User-agent}i\"" own': (
        f'2027-02-03 04:05:06\t503 250000 shop.example 192.0.2.1 POST /a?b=1 "{AGENT}"'
    ),
    "%v %t %h %{ms}T %{User-Agent}i %>s %r": f"shop.example [{LOCAL}] 192.0.2.1 250 {AGENT} 503 POST /a?b=1 HTTP/1.1",
}


def read(tmp_path, text, **more):
    (path := tmp_path / "access.log").write_text(text)
    tally = InputTally(path, "logs")
    blocks = list(read_requests(tally, LogSettings(timezone="UTC", year=2027, **more)))
    return Requests.join(blocks) if blocks else None, tally


def assert_is_the_request(requests, expected):
    traits = traits_of(requests, Proxies())
    assert (requests.time[0], requests.status[0]) == (TIME, 503)
    assert (traits.client[0], traits.method[0], traits.path[0], traits.parameter[0]) == (
        "192.0.2.1",
        "POST",
        "/a",
        "b=",
    )
    assert requests.duration[0] == pytest.approx(expected.get("duration", math.nan), nan_ok=True)
    texts = {name: text for name, text in expected.items() if name != "duration"}
    assert {name: requests.field(name)[0] for name in texts} == texts


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_whole_request(tmp_path, name):
    line, expected = FORMATS[name]
    requests, tally = read(tmp_path, f"{line if isinstance(line, str) else json.dumps(line)}\n" * 3)
    assert_is_the_request(requests, expected)
    assert (tally.totals["requests"], tally.doubts, +tally.skipped) == (3, [], {})


@pytest.mark.parametrize("text", GIVEN)
def test_a_server_s_own_format_string_is_enough(tmp_path, text):
    requests, _ = read(tmp_path, GIVEN[text] + "\r\n", formats=(text,))
    assert_is_the_request(requests, {"host": "shop.example", "agent": AGENT, "duration": 0.25})


@pytest.mark.parametrize(("text", "lack"), [("combined", "no time"), ("$time_local $request", "no status")])
def test_a_format_string_is_refused_for_what_it_lacks(text, lack):
    with pytest.raises(ValueError, match=lack):
        layout_of(text)


def test_requests_that_cannot_be_read_are_no_all_clear(tmp_path):
    requests, tally = read(tmp_path, f"{next(iter(GIVEN.values()))}\n" * 3)
    assert requests is None and "--log-format" in tally.doubts[0]


@pytest.mark.parametrize("line", ["time:{}\treq:GET /a HTTP/1.1\tstatus:200", "{} | 192.0.2.1 | HEAD /a | 200"])
def test_a_strange_format_is_no_all_clear_either(tmp_path, line):
    assert "--log-format" in read(tmp_path, f"{line.format(ISO)}\n" * 3)[1].doubts[0]


@pytest.mark.parametrize("delays", [[0, 0.5, 1], [0.5, 1, 1.25]])
def test_times_since_the_epoch_may_be_whole_or_not(tmp_path, delays):
    lines = (json.dumps({"ts": TIME + delay, "method": "GET", "uri": "/", "status": 200}) for delay in delays)
    assert (read(tmp_path, "\n".join(lines))[0].time - TIME).tolist() == delays


def test_whole_numbers_may_have_a_point(tmp_path):
    requests, _ = read(tmp_path, json.dumps({"ts": TIME * 1e9, "method": "GET", "uri": "/", "status": 503.0}))
    assert (requests.time[0], requests.status[0]) == (TIME, 503)


def test_logfmt_behind_a_header_keeps_each_line_s_time(tmp_path):
    line = '2027-02-03T04:05:0{}+00:00 heroku[router]: at=info method=GET path="/a" fwd="192.0.2.1" status=200\n'
    requests, _ = read(tmp_path, "".join(map(line.format, range(3))))
    assert (requests.time - requests.time[0]).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("fields", "targets"),
    [
        ({"method": "GET", "path": "/a", "code": 200}, ["/a"]),
        ({"request": {"uri": "/a", "method": "GET"}, "response": {"status": 200}, "latencies": {"request": 5}}, ["/a"]),
        ({"path": "/var/db", "code": 24, "msg": "too many open files"}, None),
    ],
)
def test_a_code_is_a_status_only_beside_a_whole_request(tmp_path, fields, targets):
    requests, _ = read(tmp_path, json.dumps({"time": f"{ISO}Z", **fields}))
    assert (requests and requests.field("target")) == targets


def test_formats_and_w3c_headers_may_change_within_a_file(tmp_path):
    headers = "#Fields: date time sc-status cs-uri-stem sc-bytes", "#Fields: date time sc-bytes cs-uri-stem sc-status"
    lines = [COMBINED, headers[0], "2027-02-03 04:05:06 503 /a 200", headers[1], "2027-02-03 04:05:06 200 /a 503"]
    requests, _ = read(tmp_path, "\n".join([*lines, f"{ISO}Z web1 app[1]: hello", COMBINED]))
    assert requests.status.tolist() == [503] * 4


LINES = [line if isinstance(line, str) else json.dumps(line) for line, _ in FORMATS.values()] + list(GIVEN.values())


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(LINES), st.integers(0, 300), st.integers(0, 30), st.text('"\\ []{}:,=-.19a\t%²', max_size=6))
def test_a_damaged_line_is_a_request_or_is_not(line, place, cut, junk):
    record = LogReader(list(GIVEN)).line(line[:place] + junk + line[place + cut :])
    if request := record.request:
        assert len(traits_of(request.layout.requests([request.row], [0]), Proxies())) == 1 and not record.message
