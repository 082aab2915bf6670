import re
import ssl
import subprocess
import time

import httpx
import pytest

from floodline_collector.settings import read_settings
from floodline_collector.web.server import sign_in_link
from floodline_common.errors import FloodlineError
from support.needs import needs_programs
from support.web import hostile_incident, served, signed_in


def get(address, **options):
    return httpx.get(address, trust_env=False, timeout=60, **options)


def press_sign_in(link, **options):
    address = httpx.URL(link)
    return httpx.post(address.copy_with(query=None), data=dict(address.params), trust_env=False, timeout=60, **options)


def test_nothing_but_the_health_check_answers_without_signing_in(store, url):
    hostile_incident(store)
    for path in ("/", "/timeline", "/agents", "/incidents/1", "/incidents/1/export.json"):
        assert get(url + path).headers["location"].startswith("/login")
    for path in ("/api/v1/incidents", "/api/v1/incidents/1", "/metrics"):
        assert get(url + path, headers={"Authorization": "Bearer guess"}).status_code == 401
    assert get(url + "/healthz").json() == {"status": "ok"}


def test_a_link_signs_in_once_and_is_no_api_token(store, url):
    link = sign_in_link(store, url)
    assert get(url + "/metrics", headers={"Authorization": f"Bearer {link.partition('=')[2]}"}).status_code == 401
    first = press_sign_in(link)
    assert first.status_code == 303
    assert "HttpOnly" in "".join(first.headers.get_list("set-cookie"))
    assert press_sign_in(link).status_code == get(link).status_code == 401


def test_a_chat_preview_neither_spends_a_link_nor_gets_a_session(store, url):
    link = sign_in_link(store, url, "alice")
    preview = get(link, follow_redirects=True)
    assert "Sign in as alice" in preview.text
    assert not preview.cookies
    assert [grant.kind for grant in store.access.all(0)] == ["link"]


@pytest.mark.parametrize("elsewhere", ["https://example.com", "//example.com", "/\\example.com", "/\t/example.com"])
def test_signing_in_never_leads_to_another_site(store, url, elsewhere):
    assert press_sign_in(sign_in_link(store, url, then=elsewhere)).headers["location"] == "/"


def test_revoking_a_name_ends_its_sessions_and_expired_tokens_fail(store, url):
    with signed_in(store, url) as client:
        store.access.revoke("admin")
        assert client.get("/").url.path == "/login"
    stale = store.access.grant("token", "old", time.time() - 10, 5)
    assert get(url + "/metrics", headers={"Authorization": f"Bearer {stale}"}).status_code == 401


def test_a_form_needs_the_pages_own_token(store, url):
    incident = hostile_incident(store)
    with signed_in(store, url) as client:
        token = re.search(r'name="csrf" value="(\w+)"', client.get("/").text)[1]
        path = f"/api/v1/incidents/{incident.id}/acknowledge"
        assert client.post(path).status_code == 403
        assert client.post(path, data={"csrf": "a guess"}).status_code == 403
        assert client.post(path, data={"csrf": token}, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
        assert client.post(path, data={"csrf": token, "more": "x" * 300_000}).status_code == 413
        assert store.incidents.get(incident.id).acknowledged is None
        assert client.post(path, data={"csrf": token}).status_code == 200
    assert store.incidents.get(incident.id).acknowledged


def test_only_known_host_names_are_served(store):
    with served(store, hosts=["Flood.Example"]) as url:
        address = url.replace("Flood.Example", "127.0.0.1") + "/login"
        statuses = {
            name: get(address, headers={"Host": name}).status_code
            for name in ("flood.example", "[::1]:1", "evil.example", "a:b")
        }
        assert statuses == {"flood.example": 200, "[::1]:1": 200, "evil.example": 421, "a:b": 421}
        assert "default-src 'none'" in get(address).headers["content-security-policy"]


def test_off_loopback_needs_tls_or_a_proxy(tmp_path):
    config = tmp_path / "collector.toml"
    config.write_text('[web]\nlisten = "0.0.0.0:7470"\n')
    with pytest.raises(FloodlineError, match="web: listening off loopback needs"):
        read_settings(config)
    config.write_text('[web]\nlisten = "0.0.0.0:7470"\nbehind_tls_proxy = true\n')
    assert read_settings(config).web.secure


@needs_programs("openssl")
def test_the_page_is_served_over_tls(store, tmp_path):
    certificate, key = tmp_path / "page.crt", tmp_path / "page.key"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-out", certificate, "-keyout", key, *subject],
        check=True,
        capture_output=True,
    )
    with served(store, tls_certificate=certificate, tls_key=key) as url:
        response = press_sign_in(sign_in_link(store, url), verify=ssl.create_default_context(cafile=certificate))
    assert "Secure" in response.headers["set-cookie"]
