import numpy as np
import pytest
from scipy.stats import entropy

from floodline_collector.social.detect.history import Kind
from floodline_collector.social.topics.lda import symmetric_kl, topic_count
from floodline_collector.social.topics.ranking import day_and_week, fit_tree, rank, severity_level
from floodline_collector.social.topics.words import likely_names, own_words, topic_words
from floodline_common.times import DAY
from support.posts import START, ordinary, posts_of


def test_the_topic_count_rule():
    assert [topic_count(posts) for posts in (0, 1, 10, 590, 1000)] == [2, 2, 10, 27, 30]
    assert topic_count(590, alpha=5) == 13


def test_the_papers_example_of_severity():
    assert severity_level(40, 590) == pytest.approx(6.78e-2, rel=1e-3)
    assert severity_level(40, 590, 308_300, beta=0) == pytest.approx(1.30e-4, rel=1e-2)


def test_symmetric_kl_agrees_with_scipy():
    current, old = np.split(np.random.default_rng(0).dirichlet(np.ones(9), 5), [2])
    expected = [[entropy(p, q) + entropy(q, p) for q in old] for p in current]
    assert symmetric_kl(current, old) == pytest.approx(np.array(expected))


def test_words_leave_out_stop_words_links_and_the_services_name():
    assert topic_words("@ann Is the ACME wifi down? https://t.co/x", own_words(["Acme"])) == ["wifi", "down"]
    assert likely_names(["@AcmeCares acme is slow", "@AcmeCares hello", "nice"]) == {"acme"}


def test_what_is_new_today_ranks_first():
    midnight = START + 7 * DAY
    new = posts_of(Kind.OTHER, 25, midnight, DAY, text="zebra escaped downtown")
    day, week = day_and_week(ordinary(30, 9, START - DAY, trouble=0) + new, midnight)
    ranking = rank(day, week, frozenset())
    assert {post for post, _ in ranking.posts[:25]} == set(new)
    assert "zebra" in ranking.topics[0].words
    assert min(post.time for post in week) >= START


def test_the_tree_needs_four_posts_in_a_leaf():
    texts = ["site down"] * 4 + ["site broken"] * 3 + ["site nice"] * 9 + ["site good"] * 9
    shares = fit_tree(texts, [True] * 7 + [False] * 18)(["down", "broken"])
    assert shares[0] == 1 and shares[1] < 0.5
