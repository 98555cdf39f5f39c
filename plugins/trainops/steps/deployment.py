"""One deployment's cloud, clock and journals: what every step works on."""

import hashlib
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Self

from trainops.cloud.protocols import Cloud, CloudError, Storage
from trainops.config.defaults import Home
from trainops.config.problems import invalid
from trainops.core import stored
from trainops.core.journal import FORMAT, DamagedJournal, Journal
from trainops.core.journal_format import REQUEST_FIELDS, decode_snapshot, encode_snapshot
from trainops.core.narration import changes
from trainops.core.request import Record, Request

DEFAULT_POLL_SECONDS = 4.0
FIRST_SNAPSHOTS_KEPT = 32
"""Most journals never grow longer, so their writes need no further call."""
LAST_SNAPSHOTS_KEPT = 16
MOST_PRUNED_AT_ONCE = 4
REQUESTS_CACHED = 64


def poll_seconds() -> float:
    typed = os.environ.get("TRAINOPS_POLL_SECONDS", "").strip()
    try:
        if 0 < (seconds := float(typed or DEFAULT_POLL_SECONDS)) <= 3600:
            return seconds
    except ValueError:
        pass
    raise invalid("environment", "TRAINOPS_POLL_SECONDS", f"{typed!r} must be a number above 0 and at most 3600")


class Ticket(Record):
    """Names a request and where its journal is, so that later tasks need no configuration file."""

    key: str
    revision: int
    home: Home


class Outrun(Exception):
    """Another writer stored this snapshot first."""


@dataclass
class Deployment:
    home: Home
    cloud: Cloud
    say: Callable[[str], None] = lambda line: None
    now: Callable[[], datetime] = partial(datetime.now, UTC)  # noqa: RUF009
    pinned: dict[str, bytes] = field(default_factory=dict, repr=False)
    """A cache of pinned requests by their hash."""

    @property
    def storage(self) -> Storage:
        return self.cloud.storage

    @property
    def root(self) -> str:
        return f"{self.home.storage}/trainops/deployments/{self.home.deployment}"

    def speaking_of(self, key: str) -> Self:
        """For work on someone else's request, whose lines must say whose they are."""
        return replace(self, say=lambda line: self.say(f"({key}) {line}"))

    def receipt_uri(self, key: str) -> str:
        return f"{self.root}/requests/{key}/receipt.json"

    def snapshot_uri(self, key: str, sequence: int) -> str:
        return f"{self.root}/requests/{key}/journal/{sequence:08}.json"

    def request_uri(self, key: str, sha256: str) -> str:
        return f"{self.root}/requests/{key}/pinned/{sha256}.json"

    def find(self, key: str, known: Journal | None = None) -> Journal | None:
        """The newest snapshot that can be read. With `known`, one call is enough to learn that there is no newer one.

        If damaged snapshots follow it, it takes the last one's number, so that the next write goes on top of them.
        """
        numbers = self._snapshots(key, known.sequence if known else 0)
        if not numbers:
            return _lost_from_the_bucket(known) if known else None
        damage = ""
        for number in reversed(numbers):
            try:
                journal = known if known and number == known.sequence else self.read_snapshot(key, number)
            except DamagedJournal as error:
                damage = damage or str(error)
                continue
            return journal.but(sequence=numbers[-1], damage=damage) if damage else journal
        if known:
            return _lost_from_the_bucket(known).but(sequence=numbers[-1])
        raise DamagedJournal(f"{damage}. {_way_out(key)}")

    def find_readable(self, key: str) -> Journal | None:
        """As `find`, but None for a damaged journal, whose trouble must not spread to the request that asks."""
        with suppress(DamagedJournal):
            return self.find(key)
        return None

    def load(self, key: str, known: Journal | None = None) -> Journal:
        if journal := self.find(key, known):
            return journal
        raise DamagedJournal(f"There is no journal for {key} under {self.root}. {_way_out(key)}")

    def read_snapshot(self, key: str, sequence: int) -> Journal:
        uri = self.snapshot_uri(key, sequence)
        journal = decode_snapshot(self.storage.read(uri) or b"", uri, partial(self._read_request, key))
        # No write on top of a snapshot copied from elsewhere could ever become the newest.
        if (journal.key, journal.sequence) != (key, sequence):
            raise DamagedJournal(f"{uri} is damaged: it holds snapshot {journal.sequence} of {journal.key}")
        return journal

    def save(self, old: Journal | None, new: Journal) -> Journal:
        """Stores the snapshot after `old`, or raises Outrun."""
        hashes = {f"{name}_sha256": self._store_request(getattr(new, name), old) for name in REQUEST_FIELDS}
        sequence = old.sequence + 1 if old else 1
        saved = new.but(format=FORMAT, sequence=sequence, writer=secrets.token_hex(16), damage="", **hashes)
        uri, content = self.snapshot_uri(saved.key, sequence), encode_snapshot(saved)
        # The writer's token makes the bytes ours alone, so equal bytes mean that a retry met its own write.
        if not self.storage.write(uri, content, if_generation=0) and self.storage.read(uri) != content:
            raise Outrun
        if sequence > FIRST_SNAPSHOTS_KEPT:
            self._confirm_and_prune(saved.key, sequence)
        for line in changes(old, saved) if old else ():
            self.say(line)
        return saved

    def update(self, journal: Journal, change: Callable[[Journal], Journal]) -> Journal:
        """Applies `change` to the newest snapshot, however many writers there are."""
        while (changed := change(journal)) != journal:
            try:
                return self.save(journal, changed)
            except Outrun:
                journal = self.load(journal.key, journal)
        return journal

    def _snapshots(self, key: str, first: int) -> list[int]:
        """The numbers from `first` on."""
        folder = f"{self.root}/requests/{key}/journal/"
        listing = self.storage.list(folder, start=self.snapshot_uri(key, first) if first else None)
        return [
            int(name[1]) for each in listing if (name := re.fullmatch(r"([0-9]{8})\.json", each.uri[len(folder) :]))
        ]

    def _confirm_and_prune(self, key: str, sequence: int) -> None:
        """Raises Outrun if the snapshot just written may have taken a pruned number, and otherwise prunes.

        A number is freed only once one that is LAST_SNAPSHOTS_KEPT higher exists, so a stale writer always finds that.
        """
        numbers = self._snapshots(key, FIRST_SNAPSHOTS_KEPT + 1)
        if any(number >= sequence + LAST_SNAPSHOTS_KEPT for number in numbers):
            raise Outrun
        with suppress(CloudError):  # The next write prunes what this one could not.
            for number in numbers[:MOST_PRUNED_AT_ONCE]:
                if number <= sequence - LAST_SNAPSHOTS_KEPT:
                    self.storage.delete(self.snapshot_uri(key, number))

    def _store_request(self, request: Request | None, old: Journal | None) -> str:
        """Stores a pinned request unless `old` has it already, and returns its hash."""
        if not request:
            return ""
        for name in REQUEST_FIELDS if old else ():
            if (sha256 := getattr(old, f"{name}_sha256")) and getattr(old, name) == request:
                return str(sha256)
        content = stored.encode(request)
        sha256 = hashlib.sha256(content).hexdigest()
        self.storage.write(self.request_uri(request.key, sha256), content)
        return self._cache(sha256, content)

    def _read_request(self, key: str, sha256: str) -> bytes:
        if not (content := self.pinned.get(sha256)):
            content = self.storage.read(uri := self.request_uri(key, sha256)) or b""
            if hashlib.sha256(content).hexdigest() != sha256:
                raise ValueError(f"its request, {uri}, is {'damaged' if content else 'missing'}")
            self._cache(sha256, content)
        return content

    def _cache(self, sha256: str, content: bytes) -> str:
        if len(self.pinned) >= REQUESTS_CACHED:
            self.pinned.clear()
        self.pinned[sha256] = content
        return sha256


def _lost_from_the_bucket(known: Journal) -> Journal:
    """A journal that only its reader still has. With its hashes blank, the next write stores its requests again."""
    if known.damage:
        return known
    return known.but(
        damage=f"snapshot {known.sequence} had gone from the bucket", request_sha256="", next_request_sha256=""
    )


def _way_out(key: str) -> str:
    return f"To stop its jobs and free its lock and GPU slot: trainops cancel {key}"
