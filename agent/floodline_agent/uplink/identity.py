"""What enrolment leaves on the host. It is one file, so that a key and its certificate never part."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from floodline_common.durable import write_secret
from floodline_common.errors import FloodlineError

IDENTITY_FILE = "identity.json"
HOW_TO_ENROL = "run `floodline agents invite NAME` on the collector, then `floodline-agent enroll TOKEN` here"
_VERSION = 1


@dataclass(frozen=True)
class Credentials:
    """In PEM."""

    authority: str
    certificate: str
    key: str


@dataclass(frozen=True)
class Identity(Credentials):
    name: str
    expires: float
    collectors: list[str]

    def save(self, state_dir: Path) -> None:
        document = json.dumps({"version": _VERSION, **asdict(self)}, indent=2)
        write_secret(state_dir / IDENTITY_FILE, document.encode(), replace=True)


def load_identity(state_dir: Path) -> Identity:
    path = state_dir / IDENTITY_FILE
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("version") != _VERSION:
            raise FloodlineError(f"{path} was written by another version of Floodline: {HOW_TO_ENROL}")
        return Identity(**fields)
    except FileNotFoundError:
        raise FloodlineError(f"this agent has no certificate in {state_dir}: {HOW_TO_ENROL}") from None
    except OSError as error:
        raise FloodlineError(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FloodlineError(f"{path} is damaged: {HOW_TO_ENROL}") from None
