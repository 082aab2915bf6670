"""What `floodline check` and `floodline-agent check` share."""

import grp
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import click

from floodline_common.commands import print_json
from floodline_common.errors import FloodlineError
from floodline_common.text import printable

Outcome = Literal["ok", "warning", "failed"]
Results = Iterator[tuple[Outcome, str]]

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}

settings_option = click.option(
    "--settings", "show_settings", is_flag=True, help="Print the settings in force, secrets masked, and test nothing."
)


@dataclass(frozen=True)
class Result:
    check: str
    outcome: Outcome
    # For a warning or a failure: the cause, and how to mend it.
    message: str


def results_of(name: str, check: Callable[[], Results]) -> Iterator[Result]:
    """An error fails this check, and leaves the others to run."""
    try:
        for outcome, message in check():
            yield Result(name, outcome, message)
    except (FloodlineError, OSError) as error:
        yield Result(name, "failed", str(error))


def show_and_exit(coming: Iterable[Result], as_json: bool) -> None:
    results = []
    for result in coming:
        results.append(result)
        if not as_json:
            outcome = click.style(f"{result.outcome:<8}", fg=_COLOURS[result.outcome])
            click.echo(f"{outcome} {result.check:<10} {printable(result.message)}")
    if as_json:
        print_json({"checks": list(map(asdict, results))})
    sys.exit(any(result.outcome == "failed" for result in results))


def check_state_folder(state_dir: Path) -> Results:
    folder = state_dir.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        yield "ok", f"{folder} can be written"
    else:
        yield "failed", f"{folder} cannot be written: run as its owner or with sudo, or set state_dir"


@contextmanager
def as_owner_of(state_dir: Path, unit_groups: Sequence[str] = ()) -> Iterator[None]:
    """Under sudo, what matters is what the service's user may do, with the groups that its unit adds."""
    if os.geteuid() != 0 or not state_dir.is_dir() or (owner := state_dir.stat()).st_uid == 0:
        yield
        return
    groups_before, group_before, user_before = os.getgroups(), os.getresgid(), os.getresuid()
    groups = [group.gr_gid for group in grp.getgrall() if group.gr_name in unit_groups]
    with suppress(KeyError):
        groups += os.getgrouplist(state_dir.owner(), owner.st_gid)
    os.setgroups(groups)
    # The real ids too, since `os.access` goes by them. The saved one is the way back.
    os.setresgid(owner.st_gid, owner.st_gid, -1)
    os.setresuid(owner.st_uid, owner.st_uid, 0)
    try:
        yield
    finally:
        os.setresuid(*user_before)
        os.setresgid(*group_before)
        os.setgroups(groups_before)
