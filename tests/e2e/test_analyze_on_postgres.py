from support.commands import floodline_json
from support.log_lines import syslog_line


def test_analyze_gives_the_same_incidents_on_both_back_ends(shared_data, postgres, tmp_path):
    capture, log = shared_data / "packets/attack/stopddos_syn-spoofed.pcap", tmp_path / "kern.log"
    flood_start = 1_619_605_821
    moments = [start + second for start in (flood_start - 200_000, flood_start) for second in range(30)]
    log.write_text("".join(syslog_line(moment) for moment in moments))
    on_sqlite, on_postgres = (
        floodline_json("analyze", "--pcap", capture, "--logs", log, "--db", db)["incidents"]
        for db in (tmp_path / "floodline.db", postgres.new_location())
    )
    assert [incident["witnesses"] for incident in on_sqlite] == [["logs"], ["packets", "logs"]]
    assert on_postgres == on_sqlite
