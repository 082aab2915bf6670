import random
from collections import Counter

import numpy as np
from gensim.models import LdaModel

from floodline_collector.social.topics.batch_lda import BatchLda


def test_it_fits_and_infers_what_gensim_does():
    dice = random.Random(0)
    corpus = [list(Counter(dice.choices(range(40), k=dice.randrange(9))).items()) for _ in range(60)]
    ours, theirs = (
        kind(corpus, 5, dict(enumerate(range(40))), passes=3, iterations=30, random_state=0, dtype=np.float64)
        for kind in (BatchLda, LdaModel)
    )
    assert np.allclose(ours.state.get_lambda(), theirs.state.get_lambda())
    assert np.allclose(ours.inference(corpus)[0], theirs.inference(corpus)[0])
