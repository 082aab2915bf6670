import stat
import time
from dataclasses import replace

import grpc
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from floodline_agent.uplink.enrolment import enrol
from floodline_agent.uplink.identity import IDENTITY_FILE, load_identity
from floodline_agent.uplink.probe import probe_collectors
from floodline_agent.uplink.settings import UplinkSettings
from floodline_collector.fleet.authority import AUTHORITY_FILE, Authority, Holder
from floodline_collector.fleet.enrolment import invite
from floodline_common.errors import FloodlineError
from floodline_proto.link import COLLECTOR_NAME
from floodline_proto.v1.uplink_pb2 import ProbeRequest
from floodline_proto.v1.uplink_pb2_grpc import UplinkStub
from support.fleet import ServerThread, quiet_report
from support.waiting import wait_for


def problem_of(state_dir):
    (probe,) = probe_collectors(UplinkSettings(timeout=60), state_dir)
    return probe.problem


def recertify(identity, authority, expires):
    holder = replace(Holder.of(identity.certificate.encode()), expires=expires)
    return replace(identity, certificate=authority.certify(holder).public_bytes(Encoding.PEM).decode(), expires=expires)


def test_a_token_is_good_once_and_leaves_private_keys(collector, tmp_path):
    token = collector.token("web1")
    assert enrol(token, tmp_path / "a").name == "web1"
    assert problem_of(tmp_path / "a") == ""
    for secret in (tmp_path / "a" / IDENTITY_FILE, collector.state_dir / AUTHORITY_FILE):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    with pytest.raises(FloodlineError, match="already been used"):
        enrol(token, tmp_path / "b")
    assert problem_of(tmp_path / "a") == ""


def test_a_token_for_many_hosts_names_each_and_runs_out(collector, tmp_path):
    token = collector.token("web", uses=3)
    names = [enrol(token, tmp_path / str(n), host=host).name for n, host in enumerate(["a", "a", "../b c"])]
    assert names == ["web-a", "web-a-2", "web-..-b-c"]
    with pytest.raises(FloodlineError, match="already been used"):
        enrol(token, tmp_path / "late")


def test_expired_and_withdrawn_tokens_are_refused(collector, tmp_path):
    with pytest.raises(FloodlineError, match="token expired at"):
        enrol(collector.token("web1", valid_for=-1), tmp_path / "a")
    token = collector.token("web2")
    assert collector.store.agents.withdraw_invitations("web2", time.time()) == 1
    with pytest.raises(FloodlineError, match="withdrawn"):
        enrol(token, tmp_path / "a")
    assert collector.store.agents.all() == []


def test_a_folder_that_cannot_be_written_does_not_spend_the_token(collector, tmp_path):
    token = collector.token("web1")
    (tmp_path / "file").touch()
    with pytest.raises(FloodlineError, match="file"):
        enrol(token, tmp_path / "file" / "a")
    assert enrol(token, tmp_path / "a").name == "web1"


def test_no_certificate_is_refused(collector, tmp_path, start_uplink):
    uplink = start_uplink(tmp_path / "a")
    assert "no certificate" in wait_for(lambda: uplink.problem)
    authority = collector.enrol("web1", tmp_path / "b").authority.encode()
    options = [("grpc.ssl_target_name_override", COLLECTOR_NAME)]
    for channel in (
        grpc.secure_channel(collector.address, grpc.ssl_channel_credentials(authority), options),
        grpc.insecure_channel(collector.address),
    ):
        with channel, pytest.raises(grpc.RpcError) as refusal:
            UplinkStub(channel).Probe(ProbeRequest(), timeout=60)
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


def test_another_authority_is_refused_by_both_ends(collector, tmp_path):
    identity, other = collector.enrol("web1", tmp_path / "a"), Authority.open(tmp_path / "other")
    recertify(identity, other, identity.expires).save(tmp_path / "a")
    assert "this agent's certificate is from another certificate authority" in problem_of(tmp_path / "a")
    replace(identity, authority=other.certificate.public_bytes(Encoding.PEM).decode()).save(tmp_path / "a")
    assert "its certificate is from another certificate authority" in problem_of(tmp_path / "a")


def test_an_expired_certificate_is_refused(collector, tmp_path):
    identity = collector.enrol("web1", tmp_path / "a")
    recertify(identity, Authority.open(collector.state_dir), int(time.time()) - 60).save(tmp_path / "a")
    assert "certificate expired at" in problem_of(tmp_path / "a")


def test_revoking_cuts_an_open_stream_and_enrolling_again_mends_it(collector, tmp_path, start_uplink):
    old = collector.enrol("web1", tmp_path / "a")
    uplink = start_uplink(tmp_path / "a")
    wait_for(lambda: uplink.collector)
    collector.store.agents.revoke("web1", time.time())
    assert "was revoked" in wait_for(lambda: uplink.problem)
    uplink.send(quiet_report())
    assert not uplink.flush(0.5)
    collector.enrol("web1", tmp_path / "a")
    assert uplink.flush(90)
    old.save(tmp_path)
    assert "revoked when web1 was enrolled again" in problem_of(tmp_path)


def test_a_certificate_renews_on_an_open_stream(store, tmp_path, start_uplink):
    with ServerThread(store, tmp_path / "collector") as collector:
        identity = collector.enrol("web1", tmp_path / "a")
        recertify(identity, Authority.open(collector.state_dir), int(time.time()) + 3600).save(tmp_path / "a")
        start_uplink(tmp_path / "a")
        wait_for(lambda: load_identity(tmp_path / "a").expires >= identity.expires, "the renewal")
        assert problem_of(tmp_path / "a") == ""
        assert Holder.of(load_identity(tmp_path / "a").certificate.encode()).expires >= identity.expires


def test_a_collector_with_another_authority_cannot_join_the_store(collector, tmp_path):
    with pytest.raises(FloodlineError, match=r"copy its authority\.pem"):
        ServerThread(collector.store, tmp_path / "other").__enter__()
    with pytest.raises(FloodlineError, match=r"copy its authority\.pem"):
        invite(collector.store, tmp_path / "other", "web1", [collector.address], time.time())


def test_a_second_collector_on_the_port_says_so(collector, tmp_path):
    with pytest.raises(FloodlineError, match="port is in use"):
        ServerThread(collector.store, collector.state_dir, listen=collector.address).__enter__()
