from pathlib import Path

import pytest

from floodline_collector.runtime.coverage import overlap_warnings
from floodline_common.inputs import InputTally
from floodline_common.times import DAY


@pytest.mark.parametrize(
    ("files", "apart"),
    [
        ([("packets", 0)], []),
        ([("packets", 0), ("packets", 600), ("packets", DAY)], [2]),
        ([("packets", 0), ("packets", 600), ("logs", 30)], [1]),
        ([("packets", 0), ("logs", DAY), ("posts", 120)], [1]),
    ],
)
def test_a_file_that_shares_no_time_with_the_others_is_named(files, apart):
    tallies = [InputTally(Path(str(n)), kind, first=at, last=at + 10) for n, (kind, at) in enumerate(files)]
    assert [int(warning.split()[0]) for warning in overlap_warnings(tallies, 60)] == apart
