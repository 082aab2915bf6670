"""What a symptom line gives away once it has left the host. Every secret here is made up."""

import random
import string

import pytest

from floodline_agent.logs.parse.formats import Record
from floodline_agent.logs.parse.templates import template_of
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.symptoms.classifier import Verdict
from floodline_agent.logs.witness import LogWitness

TROUBLE = "too many connections"
# Plain words and small numbers, which would be safe anywhere else.
GUESSABLE = ["window", "green", "master", "4711", "31337", "green window", "Window", "green4"]
KEYS = ["password", "PASSWD", "db_pass", "PGPASSWORD", "pw", "Pwd", "clientSecret", "pin", "community", "passphrase"]
VALUE_KEYS = ["token", "X-Api-Key", "API key", "HTTP_COOKIE", "session", "auth", "accessToken", "Authorization"]
QUOTED = ['{k}="{v}"', "{k}='{v}'", '{{"{k}":"{v}"}}', '{{"{k}": ["{v}"]}}', '\\"{k}\\":\\"{v}\\"', "{k} => '{v}'"]
BARE = ["{k}={v}", "{k}: {v}", "{k} {v}", "{k} = {v}", "{k} is {v}", "--{k} {v}", "<{k}>{v}</{k}>", "/{k}/{v}"]
KEYLESS = [
    "scott/{v}@db",
    "mysql -p{v}",
    "mysql -u root -p {v}",
    "AUTH app {v}",
    "token for app is {v}",
    "api_key_prod = {v}",
    "bindpw {v}",
    "redis-cli -a {v}",
    "postgresql://app:a/{v}@db",
    "app:{v}@tcp(db:3306)/shop",
    "{v}@example.com",
    "GET /a?b={v}",
    "curl -u app:{v}",
    "kennwort={v}",
    '{{"Cookie":["a=1; k={v}"]}}',
    "Cookie: a=1; b={v}",
    "Authorization: Basic {v}",
    "user app password {v}",
    "identified by '{v}'",
    "app:{v}",
    "user scott {v}",
    'a1 LOGIN "app" "{v}"',
    "pre-shared-key ascii {v}",
    "key 1 md5 {v}",
    "kennwort {v}",
    "пароль {v}",
    "mot de passe: {v}",
    "masterauth {v}",
    "u=app p={v}",
    "private={v}",
    "cookie a=1; b={v}",
    "connect('app', '{v}')",
    "{v} is not a valid password",
    "invalid value '{v}' for token",
    "{v}[at]example.com",
    "{v}\\u0040example.com",
    '"{v} x"@example.com',
    "/home/{v}/x",
]


class EveryLineIsASymptom:
    def classify(self, program, message):
        return Verdict(template_of(program, message), 1.0, True)


def sent(message, program="app"):
    witness = LogWitness(LogSettings(), EveryLineIsASymptom(), lambda host: [])
    witness.add(Record(None, program, message), 0)
    [evidence] = witness.drain()
    return evidence.symptoms[0]


def leaked(secret, message, program="app"):
    symptom = sent(message, program)
    text = f"{symptom.program} {symptom.template} {symptom.example}".lower()
    return [part for part in secret.lower().split() if part in text]


def in_lines(text):
    return f"{TROUBLE}, {text}", f"{text} failed: {TROUBLE}", f"{TROUBLE} ({text}) from 192.0.2.1"


@pytest.mark.parametrize("secret", GUESSABLE)
def test_a_plain_word_or_small_number_goes_where_a_secret_would_stand(secret):
    is_one_word = " " not in secret
    forms = [form.format(k=key, v=secret) for key in KEYS for form in QUOTED + BARE]
    forms += [form.format(k=key, v=secret) for key in VALUE_KEYS for form in QUOTED + BARE * is_one_word]
    forms += [form.format(v=secret) for form in KEYLESS * is_one_word]
    assert [line for form in forms for line in in_lines(form) if leaked(secret, line)] == []


def test_a_random_secret_goes_wherever_it_stands():
    chance = random.Random(7)
    alphabets = [string.ascii_lowercase, string.ascii_letters, string.digits, string.hexdigits, "äöüßжщ密码"]
    fringes = ["", " ", "/", "=", ":", '"', "-", "_", ".", "(", "[", "xoxb-", "sk_live_", "/v1/", "\\", "%", "#", ","]
    for _ in range(2000):
        secret = "".join(chance.choices(chance.choice(alphabets), k=chance.randint(8, 40)))
        words = f"{TROUBLE} from 192.0.2.1 on port 443".split()
        words.insert(chance.randint(0, len(words)), chance.choice(fringes) + secret + chance.choice(fringes))
        pieces = " ".join(secret[at : at + 6] for at in range(len(secret) - 5))
        assert not leaked(pieces, " ".join(words)), words
        assert not leaked(pieces, TROUBLE, program=secret)


@pytest.mark.parametrize("secret", ["4111 1111 1111 1111", "4111-1111-1111-1111", "078-05-1120", "493021"])
def test_a_long_number_goes_however_it_is_grouped(secret):
    for joint in "-,/:._":
        assert not leaked(secret.replace("-", " "), f"{TROUBLE} for {secret.replace('-', joint)} today")


def test_a_number_in_a_path_goes():
    assert not leaked("4711", f"{TROUBLE}: GET /r/4711 HTTP/1.1")


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("attempts exceeded for root from 192.0.2.1", "attempts exceeded for root from 192.0.2.1"),
        ("user root 192.0.2.1 port 22: Too many", "user [removed] 192.0.2.1 port 22: Too many"),
        ("Too many authentication failures [preauth]", "Too many authentication failures [preauth]"),
        ("User shop already has more than 5 connections", "User [removed] already has more than 5 connections"),
        ("xyzzy connection refused", "[removed] connection refused"),
        ("xyzzy queue is full", "[removed] queue is full"),
        ("user shop exceeded its quota", "user [removed] exceeded its quota"),
    ],
)
def test_the_programs_own_sentence_stays_around_a_name(line, left):
    assert sent(line).example == left


def test_a_key_that_was_taken_for_the_program_still_hides_its_value():
    assert not leaked("window", f"window {TROUBLE}", program="password")


def test_the_trouble_is_still_named_beside_a_secret():
    for text in ("password=window", 'token="a b"', "scott/window@db", "Cookie: a=1; b=2"):
        assert all(TROUBLE in sent(line).example for line in in_lines(text))


@pytest.mark.parametrize(
    "line",
    [
        "TCP: request_sock_TCP: Possible SYN flooding on port 0.0.0.0:80. Sending cookies.  Check SNMP counters.",
        "[crit] 42#42: accept4() failed (24: Too many open files)",
        'limiting requests, excess: 5.428 by zone "api", client: 2001:db8::1, request: "GET / HTTP/1.1"',
        "[mpm_event:error] AH00484: server reached MaxRequestWorkers setting",
        "drop connection #17 from [198.51.100.202]:52488 on [2001:db8::7]:22 past MaxStartups",
        "%ASA-4-733100: [ Scanning] drop rate-1 exceeded. Current burst rate is 11 per second",
        "imap-login: Maximum number of connections exceeded on eth0, retrying in 160ms",
        "session limit reached for 192.0.2.0/24",
        "at 12:34:56 localhost:8080 dropped 2001:470:1:2:3:4:5:6 and 2001:470:1234::1 on ge-0/0/0",
    ],
)
def test_a_line_with_nothing_private_leaves_whole(line):
    assert sent(line).example == line
