"""From the paths that a user names to the files in them, each with its kind."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from floodline_agent.offline import is_capture, is_log, traffic_kind, why_no_log
from floodline_collector.social.imports.fields import Columns, unfit
from floodline_collector.social.imports.recognise import are_of_a_log, are_of_posts, field_names, may_be_of_a_log
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Kind
from floodline_common.unpacking import HEAD_BYTES, BrokenPacking, head_lines, open_input, peek, why_unreadable

MOST_FILES = 100_000
FLAGS: dict[Kind, str] = {"packets": "--pcap", "flows": "--flows", "logs": "--logs", "posts": "--posts"}


@dataclass(frozen=True)
class Named:
    path: Path
    # That of the flag before it.
    kind: Kind | None = None
    # The flag's own value, if this is a later path, as a shell's glob gives them.
    follows: Path | None = None


@dataclass
class Inputs:
    tallies: list[InputTally] = field(default_factory=list)
    # Files in a folder that nothing reads, each with the cause.
    passed_over: dict[Path, str] = field(default_factory=dict)
    # Each with the file that has the same content.
    copies: dict[Path, Path] = field(default_factory=dict)


def find_inputs(named: Sequence[Named], columns: Columns, *, has_log_format: bool = False) -> Inputs:
    """A file that is named twice counts once, as the kind that a flag gives it."""
    found, kinds = Inputs(), dict[Path, tuple[Path, Kind]]()
    for one in sorted(named, key=lambda one: one.path.is_dir() or one.kind is None):
        if not one.path.is_dir():
            kinds.setdefault(one.path.resolve(), (one.path, _kind_of_named(one, columns, has_log_format)))
            continue
        for path in _files_in(one.path):
            try:
                if path.resolve() not in kinds:
                    kinds[path.resolve()] = path, _kind_in_folder(path, one.kind, columns)
            except FloodlineError as error:
                found.passed_over[path] = str(error).removeprefix(f"{path}: ")
            if len(kinds) + len(found.passed_over) > MOST_FILES:
                raise FloodlineError(f"{one.path}: holds more than {MOST_FILES:,} files; name a part of it")
    if not kinds:
        example = "".join(f" ({path}: {cause})" for path, cause in list(found.passed_over.items())[:1])
        raise FloodlineError(f"{named[0].path}: holds no capture, flows, log or posts{example}")
    found.copies = _copies([path for path, _ in kinds.values()])
    alone = {one.path for one in named}
    found.tallies = [
        InputTally(path, kind, is_one_of_many=path not in alone)
        for kind in FLAGS
        for path, its in kinds.values()
        if its == kind and path not in found.copies
    ]
    return found


def _copies(paths: Sequence[Path]) -> dict[Path, Path]:
    """A file that was unpacked to be looked at often lies beside its original, and would double each rate."""
    alike: defaultdict[int, list[Path]] = defaultdict(list)
    for path in filter(Path.is_file, paths if len(paths) > 1 else ()):
        with suppress(FloodlineError):
            alike[hash(peek(path)[:HEAD_BYTES])].append(path)
    copies, originals = {}, dict[bytes, Path]()
    for path in (path for group in alike.values() if len(group) > 1 for path in group):
        with suppress(FloodlineError, BrokenPacking), open_input(path) as file:
            if (original := originals.setdefault(hashlib.file_digest(file, "sha256").digest(), path)) != path:
                copies[path] = original
    return copies


def _files_in(folder: Path) -> Iterator[Path]:
    """At any depth, but for hidden ones. A folder that cannot be listed is given as if it were a file."""
    closed: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=closed.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))
    yield from (Path(error.filename) for error in closed)


def _kind_of_named(one: Named, columns: Columns, has_log_format: bool) -> Kind:
    if one.kind and not one.follows:
        return one.kind
    kind = _kind_of(one.path, head := peek(one.path), columns)
    # After a flag, a file is read like the flag's own unless it is plainly of another kind.
    if one.kind and one.follows and (not kind or (one.follows.is_file() and _are_alike(kind, one.follows, columns))):
        return one.kind
    if not kind and has_log_format and head.strip() and not why_unreadable(head):
        return "logs"
    if not kind:
        hint = "" if not head or why_unreadable(head) else f". To force a kind, use {', '.join(FLAGS.values())}"
        raise FloodlineError(f"{one.path}: {_why_unknown(head, columns)}{hint}")
    return kind


def _are_alike(kind: Kind, first: Path, columns: Columns) -> bool:
    return kind == _kind_of(first, peek(first), columns)


def _kind_in_folder(path: Path, wanted: Kind | None, columns: Columns) -> Kind:
    if not path.is_file():
        raise FloodlineError(f"{path}: not a file that can be read")
    head = peek(path)
    if wanted == "packets" and is_capture(head):
        return wanted
    if not (kind := _kind_of(path, head, columns)):
        raise FloodlineError(f"{path}: {_why_unknown(head, columns)}")
    if wanted and kind != wanted:
        raise FloodlineError(f"{path}: not for {FLAGS[wanted]}")
    return kind


def _kind_of(path: Path, head: bytes, columns: Columns) -> Kind | None:
    if kind := traffic_kind(path, head):
        return kind
    if why_unreadable(head):
        return None
    names = field_names(head_lines(head), columns)
    if are_of_posts(names, columns):
        return "posts"
    if why_no_log(head):
        return None
    # The reader of logs can say best why it makes nothing of one.
    if are_of_a_log(names) and Columns().among(names)[0]:
        return "logs"
    return "logs" if may_be_of_a_log(names) and is_log(head) else None


def _why_unknown(head: bytes, columns: Columns) -> str:
    if not head.strip():
        return "the file is empty"
    if cause := why_unreadable(head):
        return f"this is {cause}"
    names, cause = field_names(head_lines(head), columns), why_no_log(head)
    if cause:
        return f"this is {cause}" + (f". If it holds posts, {unfit(names)}" if head.lstrip()[:1] in b"[{" else "")
    if names:
        return f"of no known kind: {unfit(names)}"
    return "of no known kind: text with no timestamps and no header"
