"""Keeps what the log watcher must remember across restarts."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from floodline_common.durable import write_secret

_VERSION = 1
_log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


class StateFile:
    def __init__(self, path: Path, key: str) -> None:
        self._path, self._key = path, key
        self._content: object = None

    def load(self, build: Callable[[Any], Loaded]) -> Loaded:
        """What `build` makes of the saved content, or of nothing where there is none to use."""
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["version"] != _VERSION:
                raise ValueError(f"it has version {saved['version']}")
            return build(saved[self._key])
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError) as error:
            _log.warning("%s cannot be used, so it starts afresh: %s", self._path, error)
        return build(())

    def save(self, content: object) -> None:
        if content != self._content:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            saved = json.dumps({"version": _VERSION, self._key: content})
            # During a flood this is done each second, and the reading of logs cannot wait for a busy disk.
            write_secret(self._path, saved.encode(), replace=True, sync=False)
            self._content = content
