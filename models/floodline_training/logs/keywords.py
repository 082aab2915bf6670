"""The keyword pattern that the classifier is measured against."""

import re

KEYWORDS = re.compile(
    r"flood|too many|limit|overflow|\bfull\b|exceed|reached|exhaust|out of|throttl|storm|\bd?dos\b|busy|emfile|max",
    re.IGNORECASE,
)
