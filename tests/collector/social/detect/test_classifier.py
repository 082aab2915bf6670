import numpy as np
import pytest

from floodline_collector.social.detect.classifier import ComplaintFilter, read_tokenizer, word_pieces
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.detect.phrasing import plain_wording
from floodline_models.loader import SHIPPED


@pytest.fixture(scope="module")
def shipped():
    return ComplaintFilter()


def test_the_onnx_file_agrees_with_the_network_that_it_was_made_from(shipped):
    probes = shipped.manifest.parameters["probes"]
    assert shipped.scores(list(probes)) == pytest.approx(np.array(list(probes.values())), abs=0.02)


@pytest.mark.parametrize(
    ("text", "is_report"),
    [
        ("@PayPal your whole site seems to be down, can't get past the login page", True),
        ("PSN not letting me sign in, anybody else?", True),
        ("El wifi lleva caído toda la mañana en Sevilla", True),
        ("Seit Stunden kein Netz in München, Störung?", True),
        ("Hands down the funniest ad of the year", False),
        ("Shares are down 8% after the results", False),
        ("Third delay today and we're still sitting at the gate in the snow", False),
        ("RT to win one of ten new phones!", False),
        ("", False),
        ("\0😀" * 5000, False),
    ],
    ids=lambda value: repr(str(value)[:20]),
)
def test_reports_are_told_from_their_lookalikes(shipped, text, is_report):
    assert (shipped.kinds([text])[0] >= Kind.TROUBLE) == is_report


def test_a_score_does_not_depend_on_the_batch(shipped):
    texts = ["no internet", "no worries", "the app crashes when I open it"] * 200
    assert shipped.scores(texts)[:3] == pytest.approx(
        np.vstack([shipped.scores([text]) for text in texts[:3]]), abs=1e-6
    )


def test_a_text_that_is_spelt_word_by_word_has_the_pieces_of_the_whole():
    tokenizer = read_tokenizer(SHIPPED / "posts")
    for text in ("Can't log in...  anybody\telse?!", "网络 又断了 😀😀", "Störung in München, x1y2z3", "@nobody"):
        assert word_pieces(tokenizer, text) == tokenizer.encode(plain_wording(text) or ".").ids
