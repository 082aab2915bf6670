from floodline_agent.logs.parse.safe_text import WORDS_FILE
from floodline_training.logs.known_words import catalogue_words


def test_the_words_that_may_leave_a_host_are_the_catalogues():
    assert WORDS_FILE.read_text(encoding="utf-8").split() == catalogue_words()
