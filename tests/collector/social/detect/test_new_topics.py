"""The second way to an alarm, on simulated streams and with the shipped reader. The filter hears nothing."""

import random
from dataclasses import replace

import pytest
from scipy.special import expit

from floodline_collector.model.post import Post
from floodline_collector.model.service import Service
from floodline_collector.social.detect.classifier import FEATURES
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.detect.reader import MODEL_NAME, Reader
from floodline_collector.social.replay import replay
from floodline_collector.social.settings import SocialSettings
from floodline_common.times import DAY, HOUR, MINUTE
from floodline_models.loader import load_model
from support.posts import START, KnownTexts, ordinary, posts_of

EVENT = START + 3 * DAY + 19 * HOUR
USUAL = ordinary(40, 3.9, trouble=0)
LET_DOWN = ["the derby is a smeary mess tonight", "derby keeps hitching", "got a frozen crest instead of the derby"]
PRAISE = ["loved the derby coverage", "what a derby, superb picture", "derby night was brilliant"]
PRICES = ["the derby pass price is robbery", "cancelling over the derby surcharge", "greedy derby fee, shame on you"]


def burst(texts, number, seconds=HOUR, start=EVENT):
    chance = random.Random(0)
    return [replace(post, text=chance.choice(texts)) for post in posts_of(Kind.OTHER, number, start, seconds)]


def signals(posts, classifier=None, **settings):
    return list(replay(posts, Service(), SocialSettings(**settings), classifier=classifier or KnownTexts()))


def test_an_outage_in_new_words_opens_holds_and_names_its_topic():
    alarms = [signal for signal in signals(USUAL + burst(LET_DOWN, 50, 2 * HOUR)) if signal.alarm]
    assert EVENT < alarms[0].time < EVENT + 40 * MINUTE and alarms[-1].time > EVENT + 100 * MINUTE
    assert len({alarm.first_report for alarm in alarms}) == 1
    assert "derby" in alarms[0].topics[0].words and alarms[0].examples[0].text in LET_DOWN
    assert alarms[0].reporters >= 5 and 0 < alarms[0].topic_strength < alarms[0].strength


def test_it_can_be_switched_off():
    assert not any(signal.noticed for signal in signals(USUAL + burst(LET_DOWN, 50), novelty=False))


@pytest.mark.parametrize("texts", [PRAISE, PRICES])
def test_praise_and_anger_at_prices_are_shown_as_a_topic_and_raise_nothing(texts):
    heard = signals(USUAL + burst(texts, 60))
    assert not any(signal.noticed for signal in heard)
    assert any("derby" in one.topics[0].words for one in heard if one.topics and one.time < EVENT + HOUR)


def test_one_person_is_no_burst():
    posts = [replace(post, author="one") for post in burst(LET_DOWN, 50)]
    assert not any(signal.noticed for signal in signals(USUAL + posts))


def test_a_few_people_are_a_murmur_and_no_alarm():
    heard = signals(USUAL + burst(LET_DOWN, 4, 5 * MINUTE))
    murmur = next(signal for signal in heard if signal.murmur)
    assert not any(signal.alarm for signal in heard)
    assert EVENT <= murmur.first_report < murmur.time and murmur.strength > 0
    assert max(signal.until for signal in heard if signal.murmur) < EVENT + HOUR


def test_the_reader_overrules_a_filter_that_a_promotion_s_word_misleads(tmp_path):
    class Misled(KnownTexts):
        def kinds(self, texts):
            return [Kind.OUTAGE if "offline" in text else Kind.OTHER for text in texts]

    posts = USUAL + burst([*PRAISE, "the offline derby replay is superb"], 150)
    assert any(signal.alarm for signal in signals(posts, Misled(), novelty=False))
    assert not any(signal.alarm for signal in signals(posts, Misled()))
    # A folder of retrained forests leaves the filter as it was shipped.
    assert not any(signal.alarm for signal in signals(posts, Misled(), models=tmp_path))
    (tmp_path / "posts").mkdir()
    assert any(signal.alarm for signal in signals(posts, Misled(), models=tmp_path))


def test_stars_settle_a_doubtful_review():
    reader = Reader()
    reader.log_odds = {"doubtful": -0.2, "likely": 1}.get
    reviews = [Post("", 0, text, stars=stars) for text in ("doubtful", "likely") for stars in (1, None, 5)]
    assert reader.let_down(reviews) == [reviews[0], reviews[3], reviews[4]]


def test_in_a_language_that_it_cannot_read_it_counts_no_grievance_and_disputes_no_report():
    grievances = ["Die Preise sind eine Frechheit", "Ce scandale est une honte", "値上げはひどい"]
    reports = ["Plus de réseau depuis ce matin", "Kein Netz seit heute früh", "サーバーに繋がりません"]
    reader = Reader()
    assert not reader.let_down([Post("", 0, text, stars=1) for text in grievances])
    assert not reader.disputes([Post("", 0, text) for text in reports])


def test_the_onnx_file_scores_as_its_source_network_did():
    probes = load_model(MODEL_NAME, FEATURES).manifest.parameters["probes"]
    assert expit([Reader().log_odds(text) for text in probes]) == pytest.approx(expit([*probes.values()]), abs=0.1)


def test_a_busy_service_s_outage_in_new_words_passes_the_first_look():
    heard = signals(ordinary(200, 2, EVENT - 2 * DAY + HOUR, trouble=0) + burst(LET_DOWN, 150))
    assert EVENT < next(signal.time for signal in heard if signal.alarm) < EVENT + HOUR
