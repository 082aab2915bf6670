import time

from floodline_common.heap import Chore


def times_done(cpu_seconds):
    done = []

    def work():
        done.append(now)
        until = time.thread_time() + cpu_seconds
        while time.thread_time() < until:
            pass

    chore = Chore(work)
    for now in range(60):
        chore.do_if_due(now)
    return done


def test_a_chore_rests_between_its_turns_and_for_longer_the_more_it_costs():
    assert times_done(0)[:2] == [0, 10]
    assert times_done(0.07) == [0]
