"""Keeps each source's position across restarts."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path

_VERSION = 1
_log = logging.getLogger(__name__)


class CursorFile:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "log-cursors.json"
        self.positions: Mapping[str, object] = {}
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["version"] != _VERSION:
                raise ValueError(f"it has version {saved['version']}")
            self.positions = dict(saved["positions"])
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError) as error:
            _log.warning("%s cannot be used, so logs are followed as at a first start: %s", self._path, error)

    def save(self, positions: Mapping[str, object]) -> None:
        if positions != self.positions:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(".new")
            draft.write_text(json.dumps({"version": _VERSION, "positions": positions}))
            draft.replace(self._path)
            self.positions = positions
