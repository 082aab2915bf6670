from floodline_common.backoff import Backoff


def test_pauses_double_up_to_the_longest_however_many_failures_there_are():
    assert [Backoff(1, 60).after(failures) for failures in (1, 2, 6, 7, 10**6)] == [1, 2, 32, 60, 60]


def test_a_try_that_lasted_starts_the_pauses_afresh():
    assert [Backoff(1, 60).following(40, lasted) for lasted in (5, 61)] == [60, 1]
