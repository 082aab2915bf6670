import pytest

from floodline_collector.forecast.days import digest, word_code
from floodline_common.errors import FloodlineError
from floodline_training.forecast.authors import as_published, read_authors_data, without_confounds
from floodline_training.forecast.baselines import service_rates
from floodline_training.forecast.examples import daily_examples, posts_in, split_by_time


def test_days_with_no_history_or_no_known_outcome_are_no_examples():
    days = {day: digest(["post"]) for day in range(100, 200)}
    examples = daily_examples("shop", days, attacks={105, 150}, today=190, unsure={150, 160})
    assert [example.day for example in examples] == [day for day in range(125, 190) if day != 160]
    assert [example.day for example in examples if example.attacked] == [150]


def test_a_store_is_judged_on_its_latest_attacks_and_their_posts_stay_unseen():
    days = {day: digest(["early" if day < 300 else "late"]) for day in range(500)}
    split = split_by_time(daily_examples("shop", days, attacks=range(50, 450, 10), today=500))
    parts = (split.train, split.development, split.test)
    assert [sum(example.attacked for example in part) for part in parts] == [20, 8, 12]
    assert split.train[-1].day < split.development[0].day <= split.development[-1].day < split.test[0].day
    assert set(split.corpus) == {(word_code("early"),)}


def test_the_control_for_services_knows_which_is_attacked_more():
    days = {day: digest(["post"]) for day in range(300)}
    often, never = (daily_examples(*one, today=300) for one in (("shop", days, range(40, 300, 5)), ("mail", days, ())))
    split = split_by_time(often + never)
    rates = dict(zip((example.service for example in split.test), service_rates(split), strict=True))
    assert rates == {"shop": pytest.approx(0.2, abs=0.03), "mail": 0}


def test_the_published_split_is_the_authors(shared_data):
    split = as_published(read_authors_data(shared_data))
    assert [len(part) // 11 for part in (split.train, split.development, split.test)] == [80, 60, 33]


def test_the_confounds_are_gone(shared_data):
    data = read_authors_data(shared_data / "posts" / "wang2017")
    folds = without_confounds(data)
    examples = [example for fold in folds for example in fold.test]
    assert 10 <= sum(example.attacked for example in examples) <= 20
    for name in {example.service for example in examples}:
        assert max((one for one in examples if one.service == name), key=lambda one: one.day).attacked
    snippet = {word_code("latest"), word_code("tweets"), word_code("from")}
    assert not any(snippet <= set(words) for words in posts_in(examples))
    for fold in folds:
        assert not {one.service for one in fold.test} & {one.service for one in fold.train + fold.development}


def test_a_folder_of_something_else_is_refused_by_name(tmp_path):
    (tmp_path / "positive.txt").write_text("created_at,text\n")
    with pytest.raises(FloodlineError, match=r"positive\.txt: no row"):
        read_authors_data(tmp_path)
