from floodline_agent.runtime.attack_log import AttackLog
from support.fleet import attack_report, quiet_report


def test_an_attack_is_logged_at_its_start_now_and_then_and_at_its_end(caplog):
    journal = AttackLog()
    journal.note(quiet_report(1000), 0)
    for second in range(400):
        journal.note(attack_report(1000 + second), second)
        journal.expire(second)
    assert journal.targets == ["203.0.113.10"]
    journal.expire(500)
    assert journal.targets == []
    assert caplog.messages == [
        "attack on 203.0.113.10: syn-flood, 50,000 packets/s, 24.0 Mbit/s (forest A 0.99, forest B 0.99)",
        "attack on 203.0.113.10 goes on: syn-flood, 50,000 packets/s, 24.0 Mbit/s (forest A 0.99, forest B 0.99)",
        "attack on 203.0.113.10 is over: 7 min, at most 50,000 packets/s",
    ]


def test_victims_past_the_logs_limit_and_past_a_cap_are_counted(caplog):
    journal, report = AttackLog(), attack_report(1000)
    report.packets[0].targets_cut = 70
    for number in range(299):
        report.packets[0].targets.add(target=f"2001:db8::{number:x}", attack=True)
    journal.note(report, 0)
    journal.note(report, 1)
    unnamed, cut = caplog.messages[256:]
    assert "44 more targets" in unnamed and "70 suspect targets" in cut


def test_the_log_gives_the_attacks_own_rate(caplog):
    journal, report = AttackLog(), attack_report(1000)
    window = report.packets[0].targets[0]
    window.attack_packets_per_second, window.attack_bits_per_second = 300, 96_000
    journal.note(report, 0)
    journal.expire(500)
    assert "300 packets/s, 96.0 kbit/s" in caplog.messages[0]
    assert "at most 300 packets/s" in caplog.messages[1]
