import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from floodline_collector.forecast.days import MAX_SAMPLED_POSTS, MAX_WORDS, digest, history_before, words_of
from floodline_collector.forecast.inputs import encode


def test_handles_links_numbers_and_letter_case_leave_no_trace():
    assert words_of("@Alice@example.org It’s DOWN, https://example.org/a?b 5551234 2015") == words_of("it's down")


@given(st.text(max_size=800))
def test_any_text_can_be_digested(text):
    day = digest([text])
    assert day.posts == 1
    assert len(day.sample[0]) <= MAX_WORDS


def test_negative_posts_are_counted_and_negation_is_understood():
    day = digest(["this is awful", "this is not good", "this is not bad", "opens at nine"])
    assert (day.posts, day.negative) == (4, 2)


def test_a_busy_day_is_sampled_from_morning_to_night():
    day = digest(["lovely"] * 7500 + ["awful"] * 2500)
    assert (day.posts, day.negative, len(day.sample)) == (10_000, 2500, MAX_SAMPLED_POSTS)
    assert day.sample.count(words_of("awful")) == MAX_SAMPLED_POSTS // 4


def test_a_history_ends_two_days_before_its_forecast():
    days = {number: digest(["post"] * number) for number in range(60, 110)}
    assert [day.posts for day in history_before(days, 100)] == list(range(69, 99))


def test_taking_some_histories_keeps_their_words_and_drops_the_rest():
    days = {number: digest(["one two three"[: 3 + number % 11]] * (number % 4)) for number in range(90)}
    inputs = encode([history_before(days, day) for day in (35, 40, 85)], words_of("one two three"))
    taken = inputs.take(np.array([2]))
    assert np.array_equal(taken.posts[taken.days][taken.histories][0], inputs.posts[inputs.days][inputs.histories][2])
    assert len(taken.posts) < len(inputs.posts) / 2
