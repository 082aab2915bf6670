"""gensim's LDA, with its inference done for all posts at once. Its loop over short posts takes three times as long."""

import logging
from collections.abc import Sequence

import numpy as np
from gensim.matutils import corpus2csc, dirichlet_expectation
from gensim.models import LdaModel
from numpy.typing import NDArray

# gensim warns of every fit with few passes, which an admin can do nothing about.
logging.getLogger("gensim").setLevel(logging.ERROR)


class BatchLda(LdaModel):  # type: ignore[misc]
    def inference(
        self, chunk: Sequence[Sequence[tuple[int, int]]], collect_sstats: bool = False
    ) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
        """Each post's weight for each topic, and what the posts add to each topic's words."""
        counts = corpus2csc(chunk, self.num_terms).T
        posts = np.repeat(np.arange(len(chunk)), np.diff(counts.indptr))
        topics_by_word = np.ascontiguousarray(self.expElogbeta.T)
        of_words, scaled = topics_by_word[counts.indices], counts.copy()

        def weigh(gamma: NDArray[np.float64]) -> NDArray[np.float64]:
            theta: NDArray[np.float64] = np.exp(dirichlet_expectation(gamma))
            scaled.data = counts.data / (np.einsum("ij,ij->i", theta[posts], of_words) + np.finfo(float).eps)
            return theta

        gamma = self.random_state.gamma(100, 1 / 100, (len(chunk), self.num_topics))
        theta, moving = weigh(gamma), np.ones((len(chunk), 1), bool)
        for _ in range(self.iterations):
            last, gamma = gamma, np.where(moving, self.alpha + theta * (scaled @ topics_by_word), gamma)
            moving = np.abs(gamma - last).mean(axis=1, keepdims=True) >= self.gamma_threshold
            theta = weigh(gamma)
        return gamma, (scaled.T @ theta).T * self.expElogbeta if collect_sstats else None
