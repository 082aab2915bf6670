import json
import shutil

import pytest

from floodline_agent.logs.parse.formats import parse_line
from floodline_agent.logs.parse.redaction import without_secrets
from floodline_agent.logs.parse.templates import template_of
from floodline_agent.logs.symptoms.classifier import LogClassifier
from floodline_common.errors import FloodlineError
from floodline_models.loader import SHIPPED
from support.log_lines import SYMPTOM

NGINX = "2027/02/03 04:05:06 [error] 1#1: *9 "
SYSLOG = "Feb  3 04:05:06 web1 "


def verdict_on(classifier, line):
    record = parse_line(line)
    return classifier.classify(record.program, record.message)


def test_the_int8_model_agrees_with_its_source(classifier):
    recorded = json.loads((SHIPPED / "logs" / "parity.json").read_text())["scores"]
    errors = sorted(abs(classifier.score(template) - score) for template, score in recorded.items())
    assert min(recorded.values()) < 0.1 < 0.9 < max(recorded.values())
    assert errors[len(errors) // 2] < 0.01
    assert errors[-1] < 0.25


def test_the_model_fits_in_30_megabytes():
    assert sum(path.stat().st_size for path in (SHIPPED / "logs").iterdir()) <= 30e6


def test_a_changed_vocabulary_is_refused_by_name(tmp_path):
    folder = shutil.copytree(SHIPPED / "logs", tmp_path / "logs")
    (folder / "vocabulary.txt").write_text("[UNK]\n")
    with pytest.raises(FloodlineError, match=r"model logs .* vocabulary\.txt"):
        LogClassifier(tmp_path)


def test_the_model_sees_a_template_once(classifier):
    before = classifier.model_runs
    for number in range(50):
        classifier.classify("app", f"walrus {number} of a{number:x}.example.org")
    assert classifier.model_runs == before + 1


def test_floodlines_own_lines_and_ignored_ones_are_no_symptoms(classifier):
    assert classifier.classify("kernel", SYMPTOM).symptom
    assert not classifier.classify("floodline-agent", SYMPTOM).symptom
    assert not LogClassifier(ignore=["NF_conntrack"]).classify("kernel", SYMPTOM).symptom


@pytest.mark.parametrize(
    ("program", "message", "is_symptom"),
    [
        ("iscsid", "session already exists, connection rejected", False),
        ("dbus", "Cannot send file descriptors on this connection", False),
        ("dbus", "The maximum number of pending replies for 7 has been reached (max_replies_per_connection=128)", True),
        ("kernel", "no mbuf clusters", True),
    ],
)
def test_an_error_that_names_no_pressure_is_a_symptom_only_if_the_model_is_sure(
    classifier, program, message, is_symptom
):
    verdict = classifier.classify(program, message)
    assert verdict.score > classifier.manifest.threshold
    assert verdict.symptom == is_symptom


BAIT = "possible SYN flooding, too many open files"


@pytest.mark.parametrize(
    "bait",
    [
        BAIT,
        f'x" {BAIT} "',
        f"x' {BAIT} '",
        f"x> {BAIT} <",
        f'x" failed (24: {BAIT}), client: 192.0.2.1, server: "',
        f'" msg="{BAIT}',
        f"x from 192.0.2.1 port 22: {BAIT}",
        f"FATAL:  {BAIT}",
        f"x] kernel: {BAIT}",
    ],
)
@pytest.mark.parametrize(
    "line",
    [
        '192.0.2.1 - {0} [03/Feb/2027:04:05:06 +0000] "GET / HTTP/1.1" 404 0 "-" "-"',
        '192.0.2.1 - - [03/Feb/2027:04:05:06 +0000] "GET /{0} HTTP/1.1" 404 0 "{0}" "{0}"',
        NGINX + 'open() "/srv/{0}" failed (2: No such file or directory), client: 192.0.2.1, request: "GET /{0}"',
        NGINX + 'access forbidden by rule, client: 192.0.2.1, server: a, referrer: "{0}"',
        NGINX + 'user "{0}" was not found in "/etc/nginx/users", client: 192.0.2.1, server: a',
        NGINX + 'user "{0}": password mismatch, client: 192.0.2.1, server: a',
        "[Wed Feb 03 04:05:06 2027] [core:info] [pid 1] [client 192.0.2.1:5] AH00128: File does not exist: /srv/{0}",
        "[Wed Feb 03 04:05:06 2027] [auth_basic:error] [pid 1] [client 192.0.2.1:5] AH01618: user {0} not found: /",
        "[Wed Feb 03 04:05:06 2027] [proxy:error] [pid 1] [client 192.0.2.1:5] AH01084: pass failed, referer: {0}",
        SYSLOG + "sshd[1]: Invalid user {0} from 192.0.2.1 port 5",
        SYSLOG + "sshd[1]: Failed password for {0} from 192.0.2.1 port 5 ssh2",
        SYSLOG + "sshd[1]: Received disconnect from 192.0.2.1 port 5:11: {0} [preauth]",
        SYSLOG + "sshd[1]: Bad protocol version identification '{0}' from 192.0.2.1",
        SYSLOG + "dovecot: auth: pam({0},192.0.2.1): unknown user",
        SYSLOG + "dovecot: imap-login: Disconnected: user=<{0}>, rip=192.0.2.1",
        SYSLOG + "postfix/smtpd[1]: warning: non-SMTP command from unknown[192.0.2.1]: {0}",
        SYSLOG + "sudo: bob : TTY=pts/0 ; USER=root ; COMMAND=/bin/grep {0}",
        SYSLOG + "app[1]: 404 GET /{0}",
        '2027-02-03 04:05:06 UTC [1] {0}@shop FATAL:  password authentication failed for user "{0}"',
        "2027-02-03 04:05:06 UTC [1] {0}@shop LOG:  could not receive data",
    ],
)
def test_a_clients_text_never_reaches_the_model(line, bait):
    record = parse_line(line.format(bait))
    assert not {"flooding", "many"} & set(template_of(record.program, record.message).split())


@pytest.mark.parametrize(
    "line",
    [
        "named[1]: client @0x1 192.0.2.1#5 (syn-flooding): query (cache) 'syn-flooding/A/IN' denied",
        "dnsmasq[1]: query[A] syn-flooding from 192.0.2.1",
        "dnsmasq[1]: reply syn-flooding.example.org is NXDOMAIN",
        "unbound[1]: info: 192.0.2.1 syn-flooding. A IN",
        '{"msg": "served", "user_agent": "SYN flooding"}',
        'level=info msg="served" agent="SYN flooding"',
    ],
)
def test_nor_do_names_and_fields(line):
    record = parse_line(line)
    assert "flooding" not in template_of(record.program, record.message)


def test_a_client_cannot_hide_a_symptom(classifier):
    line = NGINX + 'limiting requests, excess: 5.1 by zone "a", client: 192.0.2.1, request: "GET /{}"'
    assert verdict_on(classifier, line.format("invalid user, client: x")).symptom


@pytest.mark.parametrize(
    "text",
    [
        'request: "GET /a?anything=swordfish&b=1 HTTP/1.1"',
        "password=swordfish",
        "DB_PASSWORD: swordfish",
        'password="open swordfish"',
        '{"api_key": "swordfish"}',
        "postgres://shop:swordfish@db/shop",
        "shop:swordfish@tcp(db:3306)/shop",
        "Authorization: Digest swordfish",
        "with Bearer swordfish",
        "Cookie: a=1; b=swordfish",
        "--db-password swordfish",
        "/reset/a1b2c3d4e5f6swordfish7",
        "eyJhbGciOiJIUzI1NiJ9.swordfish.abc",
    ],
)
def test_secrets_are_removed_from_examples_and_templates(text):
    message = f"too many connections, {text}"
    assert "swordfish" not in without_secrets(message) + template_of("app", message)
    assert without_secrets(message).startswith("too many connections, ")


FLOODED = "TCP: request_sock_TCP: Possible SYN flooding on port {}. Sending cookies."
LIMITED = '[error] 1#1: *9 limiting requests, excess: 5.1 by zone "a", client: 192.0.2.1, server: {}'


@pytest.mark.parametrize("order", [1, -1], ids=["ignored first", "ignored last"])
@pytest.mark.parametrize(
    ("text", "program", "ignored", "heard"),
    [
        ("port 8080", "kernel", FLOODED.format(8080), FLOODED.format(443)),
        ("server: staging", "nginx", LIMITED.format("staging"), LIMITED.format("shop")),
        ("pool db:", "app", "pool db: too many open files", "pool cafe: too many open files"),
    ],
    ids=["a number", "what nginx appends", "letters that could be hexadecimal"],
)
def test_ignoring_a_line_says_nothing_of_others_of_its_shape(order, text, program, ignored, heard):
    classifier = LogClassifier(ignore=[text])
    for message in [ignored, heard][::order] * 2:
        assert classifier.classify(program, message).symptom == (message == heard)
    assert classifier.recall(program, heard).symptom
    assert not classifier.recall(program, ignored).symptom
