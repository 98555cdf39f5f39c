"""Stored objects, and the patterns that name a trainer's outputs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import chain, pairwise, repeat
from typing import Any, NamedTuple

from trainops.config.trainer import Checkpoints


@dataclass(frozen=True, slots=True)
class StoredObject:
    uri: str
    size: int
    crc32c: str | None
    generation: int
    updated: datetime
    metadata: Mapping[str, str] = field(default_factory=dict)


_WILDCARD = re.compile(r"((?<![^/])(?:\*\*/)+|\*{2,}|\*)")


@lru_cache(maxsize=256)
def path_pattern(template: str, step: int | None = None) -> re.Pattern[str]:
    """Matches a file, or anything in a folder, as group `path`. `{step}` takes any zero padding."""
    start, *rest = _WILDCARD.split(template)
    parts = [("", start), *zip(rest[::2], rest[1::2], strict=True)]
    first_step = r"(?<!\d)(?P<step>\d{1,18})(?!\d)" if step is None else rf"(?<!\d)0*{step}(?!\d)"
    steps = chain([first_step], repeat("(?P=step)" if step is None else first_step))
    texts = [re.sub(re.escape(re.escape("{step}")), lambda _: next(steps), re.escape(text)) for _, text in parts]
    # Each `**` with all that follows it up to the next is a stretch. Wherever a later wildcard can take up the slack,
    # the earliest match is as good as any. An atomic group says so, or a mismatch would try every combination.
    starts = [index for index, (wildcard, _) in enumerate(parts) if index == 0 or wildcard.startswith("**")]
    body = ""
    for first, end in pairwise([*starts, len(parts)]):
        settled = end < len(parts) and not any("<step>" in text for text in texts[first:end])
        stretch = ""
        for index in range(first, end):
            wildcard, text = parts[index][0], texts[index]
            atomic = wildcard == "*" and index + 1 < end and "<step>" not in text
            piece = _wildcard_pattern(wildcard, lazy=settled or atomic) + text
            stretch += f"(?>{piece})" if atomic else piece
        body += f"(?>{stretch})" if settled else stretch
    return re.compile(f"(?P<path>{body})(?:/.*)?", re.DOTALL)


def _wildcard_pattern(wildcard: str, *, lazy: bool) -> str:
    if wildcard.endswith("/"):
        return "(?:.*?/)??"
    return wildcard and ("[^/]*" if wildcard == "*" else ".*") + "?" * lazy


def fixed_prefix(template: str) -> str:
    """The part of a pattern that a listing can be narrowed to."""
    return re.split(r"\*|\{step\}", template, maxsplit=1)[0]


@dataclass(frozen=True)
class FoundCheckpoint:
    path: str
    step: int | None
    complete: bool


def find_checkpoints(layout: Checkpoints, folder: str, listing: Iterable[StoredObject]) -> list[FoundCheckpoint]:
    """The checkpoints in an output folder, newest first. A layout with no marker has none that is complete."""
    checkpoint, marker = path_pattern(layout.path), path_pattern(layout.complete) if layout.complete else None
    one_file = layout.complete == layout.path
    written: dict[tuple[str, int | None], datetime] = {}
    # A marker inside a checkpoint speaks for that one alone, and any other for its step.
    proved: dict[str | int | None, datetime] = {}
    for stored in listing:
        path = stored.uri[len(folder) + 1 :]
        found, marked = checkpoint.fullmatch(path), marker.fullmatch(path) if marker else None
        if marker and marked and is_marker(marker, path, stored.size):
            proved[found["path"] if found and (one_file or found["path"] != path) else step_of(marked)] = stored.updated
        if found and stored.size and (one_file or not marked):
            key = found["path"], step_of(found)
            written[key] = max(stored.updated, written.get(key, stored.updated))

    def complete(path: str, step: int | None) -> bool:
        marked_at = proved.get(path) or proved.get(step)
        # With no step in its name a checkpoint is written over, and the marker may be the last one's.
        return marked_at is not None and (step is not None or marked_at >= written[path, step])

    checkpoints = (FoundCheckpoint(path, step, complete(path, step)) for path, step in written)
    return sorted(checkpoints, key=lambda c: (c.step or 0, c.complete, written[c.path, c.step]), reverse=True)


class CheckpointObjects(NamedTuple):
    step: int | None
    markers: list[StoredObject]
    """A marker that lies outside its checkpoint speaks for every checkpoint of that step."""
    contents: list[StoredObject]


def checkpoint_objects(
    layout: Checkpoints, folder: str, listing: Iterable[StoredObject]
) -> dict[str, CheckpointObjects]:
    """The objects of each checkpoint in an output folder, by the checkpoint's address."""
    checkpoint, marker = path_pattern(layout.path), path_pattern(layout.complete) if layout.complete else None
    found: dict[str, CheckpointObjects] = {}
    outside: dict[int | None, list[StoredObject]] = {}
    for stored in listing:
        path = stored.uri[len(folder) + 1 :]
        named, marked = checkpoint.fullmatch(path), marker and marker.fullmatch(path)
        if named and (not marked or named["path"] != path or layout.complete == layout.path):
            own = found.setdefault(f"{folder}/{named['path']}", CheckpointObjects(step_of(named), [], []))
            (own.markers if marked else own.contents).append(stored)
        elif marked:
            outside.setdefault(step_of(marked), []).append(stored)
    return {uri: own._replace(markers=own.markers + outside.get(own.step, [])) for uri, own in found.items()}


def is_marker(marker: re.Pattern[str], path: str, size: int) -> bool:
    """Only the very object counts, not a folder of its name. It may be empty, but empty JSON was only opened."""
    found = marker.fullmatch(path)
    return bool(found and found["path"] == path and (size or not path.endswith(".json")))


def step_of(found: re.Match[str]) -> int | None:
    step = found.groupdict().get("step")
    return int(step) if step else None


def dig(document: Any, path: str) -> Any:
    """The value at a dotted path; a key that holds dots itself is found too. Raises LookupError."""
    if path in ("", "."):
        return document
    if isinstance(document, list):
        index, _, rest = path.partition(".")
        if re.fullmatch(r"-?\d{1,9}", index):
            return dig(document[int(index)], rest)
    if isinstance(document, dict):
        parts = path.split(".")
        for length in range(len(parts), 0, -1):
            if (key := ".".join(parts[:length])) in document:
                return dig(document[key], ".".join(parts[length:]))
    raise LookupError(path)
