"""Acts that reach outside the store, which cannot be rolled back: deliveries and hook runs."""

from floodline_common.times import MINUTE


def retry_delay(failures: int) -> float:
    return float(min(2 ** min(failures - 1, 6), MINUTE))
