"""The mark for tests that make isolated test hosts."""

import os
import shutil

import pytest

needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, ("ip", "ethtool"))),
    reason="needs root, ip and ethtool, for network namespaces",
)
