"""The files of a recorded run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from floodline_common.errors import FloodlineError

CAPTURE, LABEL, COUNTERS = "packets.pcap", "label.json", "counters.jsonl"
ERROR_LOG, ACCESS_LOG = "error.log", "access.log"

Kind = Literal["attack", "overload", "honest"]


class Label(BaseModel):
    """Between start and end the scenario's event ran. Before and after, the capture holds calm traffic or none."""

    version: Literal[1] = 1
    scenario: str
    kind: Kind
    vector: str | None
    target: str
    start: float
    end: float
    ip_version: Literal[4, 6]
    seed: int
    # What the programs were asked for. A busy machine may fall short of a rate.
    parameters: dict[str, int | float | str]
    # Packets that the recorder was too slow to keep.
    dropped: int


@dataclass(frozen=True)
class Recording:
    folder: Path
    label: Label

    @property
    def capture(self) -> Path:
        return self.folder / CAPTURE

    @property
    def logs(self) -> list[Path]:
        """nginx's logs, if it ran."""
        return [path for name in (ERROR_LOG, ACCESS_LOG) if (path := self.folder / name).exists()]

    @property
    def counters(self) -> Path | None:
        """The server kernel's counters, one JSON object a second, if nginx ran."""
        return path if (path := self.folder / COUNTERS).exists() else None


def load_recordings(folder: Path) -> list[Recording]:
    """The finished runs in a folder. A run's label is written last."""
    recordings = []
    for path in sorted(folder.glob(f"*/{LABEL}")):
        try:
            recordings.append(Recording(path.parent, Label.model_validate_json(path.read_bytes())))
        except ValidationError as error:
            raise FloodlineError(f"{path}: not a lab label: {error.errors()[0]['msg']}") from None
    return recordings
