import socket
import time
from contextlib import closing

import pytest

from floodline_agent.flows.decode.records import HEADER, NOT_STATED
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sources.listener import STATE_FILE, VIEWS_FILE, FlowListener
from floodline_common.errors import FloodlineError
from floodline_common.settings import load_settings
from floodline_training.lab.namespaces import Host
from support.flows import data, flow, ipfix, netflow5, template
from support.lab import needs_namespaces
from support.waiting import wait_for


def listening(folder, listen="127.0.0.1:0", exporters="127.0.0.1"):
    return closing(FlowListener(FlowSettings(listen=listen, exporters=exporters), folder))


def send(listener, *payloads, source="127.0.0.1"):
    with socket.socket(type=socket.SOCK_DGRAM) as channel:
        channel.bind((source, 0))
        for payload in payloads:
            channel.sendto(payload, ("127.0.0.1", listener.ports[0]))


def health_when(listener, condition):
    def polled():
        listener.poll(time.time())
        return any(map(condition, listener.health(time.time())))

    wait_for(polled)
    return next(filter(condition, listener.health(time.time())))


def test_an_exporter_shows_with_its_rate_sampling_delay_and_losses(tmp_path):
    with listening(tmp_path) as listener:
        assert [source.problem for source in listener.health(time.time())] == ["nothing received yet"]
        send(listener, netflow5(sampling=100), netflow5(sampling=100, sequence=4), b"\0\x05")
        source = health_when(listener, lambda source: source.skipped)
        assert (source.name, source.sampling, source.sampling_origin) == ("127.0.0.1", 100, HEADER)
        assert (source.dropped, source.problem, source.delay) == (3, "", pytest.approx(3, abs=1.1))
        assert source.records_per_second > 0
        assert listener.health(time.time() + 600)[0].problem == "silent for 10 min"


@needs_namespaces
def test_one_port_takes_both_families_and_the_longest_datagrams(tmp_path):
    with Host() as host, host.entered(), listening(tmp_path, 2055, ["127.0.0.1", "::1"]) as listener:
        send(listener, netflow5(1300), netflow5(2))
        with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as channel:
            channel.sendto(netflow5(3), ("::1", 2055))
        health_when(listener, lambda source: source.name == "::1" and source.last_record)
        assert [listener.counts(name).records for name in ("127.0.0.1", "::1")] == [1302, 3]


def test_datagrams_of_any_size_that_come_together_go_to_their_own_senders(tmp_path):
    with listening(tmp_path, exporters=["127.0.0.1", "127.0.0.3"]) as listener:
        for count in range(1, 21):
            for host in (1, 2, 3):
                send(listener, netflow5(count * host), b"", source=f"127.0.0.{host}")
        health_when(listener, lambda _: listener.counts("127.0.0.3").skipped.total() == 20)
        assert [listener.counts(f"127.0.0.{host}").records for host in (1, 2, 3)] == [210, 0, 630]


@needs_namespaces
def test_sockets_of_both_families_share_the_slots_of_the_reader_and_outrun_them(tmp_path, monkeypatch):
    for module in ("receiver", "recvmmsg"):
        monkeypatch.setattr(f"floodline_agent.flows.sources.{module}.SLOTS", 8)
    endpoints, senders = ["127.0.0.1:2055", "[::1]:2056"], ["127.0.0.1", "::1"]
    with Host() as host, host.entered(), listening(tmp_path, endpoints, senders) as listener:
        with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as channel:
            for count in range(1, 21):
                send(listener, netflow5(count))
                channel.sendto(netflow5(2), ("::1", 2056))
        health_when(listener, lambda _: sum(listener.counts(name).datagrams for name in senders) == 40)
        assert [listener.counts(name).records for name in senders] == [210, 40]


def test_rows_come_out_behind_the_watermark(tmp_path):
    with listening(tmp_path) as listener:
        send(listener, netflow5(sampling=100))
        rows = []
        wait_for(lambda: rows.extend(each for each in listener.poll(time.time() + 10) if each.batches) or rows)
        assert sum(batch.weight.sum() for batch in rows[0].batches) == 1000
        assert rows[0].batches[-1].time[-1] < rows[0].watermark


def test_a_stranger_is_refused_and_named(tmp_path):
    with listening(tmp_path) as listener:
        send(listener, netflow5(), source="127.0.0.2")
        source = health_when(listener, lambda source: source.dropped)
        assert source.problem == "not listed in flows.exporters; the latest was 127.0.0.2"
        assert not any(source.last_record for source in listener.health(time.time()))


def test_templates_outlast_a_restart(tmp_path):
    now = time.time()
    flows = ipfix(data([flow(now - 2, now - 1)]), exported=now)
    with listening(tmp_path) as listener:
        send(listener, flows)
        assert health_when(listener, lambda source: source.skipped).problem == "waiting for a template"
        send(listener, ipfix(template()), flows)
        assert health_when(listener, lambda source: source.last_record).problem == ""
    with listening(tmp_path) as listener:
        send(listener, flows)
        source = health_when(listener, lambda source: source.last_record)
        assert (source.sampling, source.sampling_origin) == (0, NOT_STATED)


def test_an_exporter_of_nothing_but_old_flows_is_not_called_healthy(tmp_path):
    now = time.time()
    with listening(tmp_path) as listener:
        send(listener, ipfix(template(), data([flow(now - 9000, now - 8000)]), exported=now))
        assert health_when(listener, lambda source: source.skipped).problem == "nothing usable: flow that came too late"


@pytest.mark.parametrize("name", [STATE_FILE, VIEWS_FILE])
def test_a_damaged_state_file_does_not_stop_the_agent(tmp_path, caplog, name):
    (tmp_path / name).write_text('{"version": 1, "exporters": {"a": ')
    with listening(tmp_path):
        assert f"{name}: unreadable" in caplog.text


def test_a_port_in_use_is_named(tmp_path):
    with listening(tmp_path) as first, pytest.raises(FloodlineError, match=r"cannot listen on 127\.0\.0\.1:\d+"):
        listening(tmp_path, f"127.0.0.1:{first.ports[0]}")


@pytest.mark.parametrize("listen", ["2055", '"2055"', '[":2055"]', '[" 0.0.0.0:2055 ", "[::]:6343"]'])
def test_a_port_may_be_written_in_several_ways(tmp_path, listen):
    (tmp_path / "flows.toml").write_text(f'listen = {listen}\nexporters = "192.0.2.1"')
    assert load_settings(FlowSettings, tmp_path / "flows.toml").listen[0].strip().endswith("2055")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("listen = 2055", "listen needs exporters"),
        ('listen = "::1"', "not a port"),
        ("sampling_rate = 0", "sampling_rate"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, cause):
    (tmp_path / "flows.toml").write_text(text)
    with pytest.raises(FloodlineError, match=cause):
        load_settings(FlowSettings, tmp_path / "flows.toml")
