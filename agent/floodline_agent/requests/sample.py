"""A sample of a site's usual requests, in fixed memory."""

import numpy as np

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests
from floodline_agent.requests.traits import Traits, traits_of
from floodline_agent.requests.usual import SAMPLE_SIZE, Profile, UsualRate
from floodline_common.times import MINUTE

# The start of a flood must not pass for the usual, so a profile leaves out the newest requests.
_TOO_NEW, _PROFILE_LASTS = 60, 20 * MINUTE
# However old, a profile is renewed only if it lacks this share of the sample.
_STALE = 0.1


class Sample:
    """Rows are offered by their places in the block that is being judged."""

    def __init__(self, rate: UsualRate, proxies: Proxies, earlier: Requests) -> None:
        self._rate, self._proxies = rate, proxies
        self._chance = np.random.default_rng(0)
        self._block = earlier
        # The earlier clients are those behind any trusted proxy already.
        self._rows = traits_of(self._block, Proxies())
        self._offered: list[tuple[int, int]] = []
        self._offered_count = 0
        self._profile: Profile | None = None
        self._profile_until = range(0)
        self._lacking = 0

    def open(self, block: Requests) -> None:
        self._block = block

    def offer(self, start: int, stop: int) -> None:
        self._offered.append((start, stop))
        self._offered_count += stop - start

    def close(self) -> None:
        self._take()
        del self._block

    def whole(self) -> Profile:
        return Profile(self._rows)

    def before(self, second: int, began: int, *, keep: bool) -> Profile:
        """The profile for `second`, of the time before a surge `began`. With `keep`, it is not renewed."""
        is_stale = self._lacking + self._offered_count * self._rate.sampled_share > _STALE * len(self._rows)
        if self._profile is None or (is_stale and second not in self._profile_until and not keep):
            self._take()
            history = self._rate.history
            self._profile = Profile(self._rows[np.abs(began - self._rows.time) > min(_TOO_NEW, 1 + history / 5)])
            self._profile_until = range(second, second + int(min(_PROFILE_LASTS, 1 + history / 10)))
            self._lacking = len(self._rows) - len(self._profile.rows)
        return self._profile

    def _take(self) -> None:
        if not self._offered:
            return
        starts, stops = np.array(self._offered).T
        self._offered, self._offered_count = [], 0
        counts = stops - starts
        places = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
        places = places[self._chance.random(len(places)) < self._rate.sampled_share][-SAMPLE_SIZE:]
        self._lacking += len(places)
        if len(places):
            self._rows = Traits.join([self._rows, traits_of(self._block[places], self._proxies)])[-SAMPLE_SIZE:]
