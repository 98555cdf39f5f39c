"""Says whether a request needs a worker, at the least cost in calls and time. Changes nothing."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, cast

from trainops.cloud.protocols import Cloud, Unavailable
from trainops.core import stored
from trainops.core.decide import decide
from trainops.core.decisions import Admit, Probe, Wait
from trainops.core.journal import DamagedJournal, Journal
from trainops.core.ladder import short_of_quota
from trainops.core.objects import StoredObject
from trainops.core.observation import JobStatus, Progress
from trainops.core.request import Site
from trainops.steps.deployment import Deployment
from trainops.steps.observe import Fleet, observe, probe, watched_sites
from trainops.steps.tick import OutOfReads, Spending, Tick, Unanswered
from trainops.steps.waiting import WaitingLine

RELOAD_IDLE_JOURNAL_AFTER = timedelta(seconds=30)
LONGEST_CALM = timedelta(minutes=5)
WORKER_READS = 3
"""What a woken worker reads: a search and the job and, if it goes back to the ladder, another search."""
WORKER_READS_AFTER_AN_ENDING = 1
"""A worker that is told that the one job has ended reads only that job."""


@dataclass(frozen=True, slots=True)
class Wake:
    error: str | None = None
    """Trouble that only a worker can report."""
    job_ended: bool = False
    """The request had one job, and the listing of live jobs no longer shows it."""


@dataclass(frozen=True, slots=True)
class _Calm:
    """`decide` said to wait, on nothing but the request's own listed jobs."""

    label: str
    listed: list[object]
    until: datetime
    journal: bytes
    """Compressed. Most requests are calm, and as objects their journals would be most of a triggerer's memory."""


@dataclass
class Watch:
    key: str
    until_machine: bool = False
    was_blocked: bool = True
    """A waiter is woken when the way clears, so one that never saw a block waits for its alarm."""
    sequence: int = 0
    """The snapshot that the task saw last, which spares a search for the newest."""
    sites: frozenset[Site] = field(default=frozenset(), init=False)
    """Whose listings the next look will want."""
    _journal: Journal | None = field(default=None, init=False)
    _reload_at: datetime | None = field(default=None, init=False)
    _progress: Progress | None = field(default=None, init=False)
    _calm: _Calm | None = field(default=None, init=False)
    _due: Wake | None = field(default=None, init=False)
    _winner_was_listed: bool = field(default=False, init=False)
    _in_line_until: datetime | None = field(default=None, init=False)

    @property
    def is_in_line(self) -> bool:
        """Whether the last look found it waiting for admission."""
        return bool(self._in_line_until)

    def still_in_line(self, line: WaitingLine, now: datetime) -> bool:
        """Whether a look would find it waiting as before. Costs no call of its own. Raises Unanswered."""
        if not (self._journal and self._in_line_until and now < self._in_line_until):
            return False
        try:
            return line.blocks(self._journal) == self.was_blocked
        except Unanswered:
            raise
        except Exception:  # The look meets the error itself, and reports it.
            return False

    def is_calm(self, fleets: Mapping[Site, Fleet], now: datetime) -> bool:
        """Whether a look would certainly find nothing. Makes no call."""
        calm = self._calm
        return bool(calm and now < calm.until and calm.listed == _listed(calm.label, self.sites, fleets))

    def look(self, tick: Tick) -> Wake | None:
        """Raises Unavailable, or Unanswered. What the allowance of reads does not cover is left for a later tick."""
        if self._calm:
            self._journal, self._calm = stored.decode(Journal, zlib.decompress(self._calm.journal)), None
        view, self._in_line_until = _View(tick, job_ended=bool(self._due and self._due.job_ended)), None
        try:
            if not self._due:
                self._due = self._examine(view)
            if self._due and self._journal:
                for site in watched_sites(self._journal):
                    view.spend(site, 0)
        except (OutOfReads, Unavailable, Unanswered) as error:
            view.release_worker_reads()
            if isinstance(error, OutOfReads):
                return None
            raise
        if not self._due:
            view.release_worker_reads()
        return self._due

    def _examine(self, view: "_View") -> Wake | None:
        try:
            return Wake(job_ended=view.job_ended) if self._needs_worker(view) else None
        except (OutOfReads, Unavailable, Unanswered):
            raise
        except Exception as error:
            return Wake(str(error) or repr(error))

    def _needs_worker(self, view: "_View") -> bool:
        deployment = view.deployment
        journal = self._load(deployment)
        if self.until_machine and journal.winner and not journal.stop:
            return True

        def fleet(site: Site) -> Fleet:
            self.sites |= {site}  # Known even if the listing hangs.
            view.fleets[site] = view.tick.fleet(site)
            return view.fleets[site]

        winner = journal.winner
        if winner and journal.unended == [winner] and watched_sites(journal) == {winner.site}:
            view.job_ended = journal.request.label not in fleet(winner.site).by_request
            # Lists lag only behind a new job, so one that was listed and is no more has ended.
            if view.job_ended and self._winner_was_listed:
                return True
            self._winner_was_listed = winner.job in fleet(winner.site).names
        seen = replace(observe(deployment, journal, fleet), progress=self._progress)
        self.sites = frozenset(view.fleets).union(seen.unreachable)
        decision = decide(journal, seen, deployment.now())
        if isinstance(decision, Probe):
            self._progress = probe(deployment, journal, decision.attempt)
            decision = decide(journal, replace(seen, progress=self._progress), self._progress.checked_at)
        if isinstance(decision, Admit):
            was_blocked, self.was_blocked = self.was_blocked, waiting_line(view.tick).blocks(journal)
            if was_blocked and not self.was_blocked:
                return True
            self._in_line_until = None if self.sites else decision.until
            return False
        if not isinstance(decision, Wait):
            return True
        # A request short of quota also depends on what the other requests do.
        if not view.spent and not seen.unreachable and not short_of_quota(journal, seen):
            until = min(filter(None, (decision.until, self._reload_at, deployment.now() + LONGEST_CALM)))
            label = journal.request.label
            packed = zlib.compress(stored.encode(journal))
            self._calm = _Calm(label, _listed(label, self.sites, view.fleets), until, packed)
            self._journal = None
        return False

    def _load(self, deployment: Deployment) -> Journal:
        """Another writer's change shows in the jobs. With no job to show it, the journal is read now and then."""
        now, journal = deployment.now(), self._journal
        if journal and not (self._reload_at and now >= self._reload_at):
            return journal
        if not journal and self.sequence:
            with suppress(DamagedJournal):  # It may have been pruned.
                journal = deployment.read_snapshot(self.key, self.sequence)
            journal = journal or deployment.load(self.key)
        else:
            journal = deployment.load(self.key, journal)
        idle = journal.admitted_at and not any(attempt.job for attempt in journal.unended)
        self._journal, self._reload_at = journal, now + RELOAD_IDLE_JOURNAL_AFTER if idle else None
        return journal


def waiting_line(tick: Tick) -> WaitingLine:
    return tick.once("line", lambda: WaitingLine(_View(tick).deployment))


def _listed(label: str, sites: frozenset[Site], fleets: Mapping[Site, Fleet]) -> list[object]:
    return [(fleet := fleets.get(site)) and fleet.by_request.get(label, []) for site in sites]


class _View:
    """The cloud as one look sees it: nothing that writes, shared answers, and every read of a job counted."""

    def __init__(self, tick: Tick, *, job_ended: bool = False) -> None:
        self.tick, self.storage, self.job_ended = tick, _SharedStorage(tick), job_ended
        self.deployment = replace(tick.deployment, cloud=cast(Cloud, self))
        self.fleets: dict[Site, Fleet] = {}
        self.spent: dict[Site, Spending] = {}

    def backend(self, site: Site) -> "_CountedBackend":
        return _CountedBackend(self, site)

    @property
    def worker_reads(self) -> int:
        return WORKER_READS_AFTER_AN_ENDING if self.job_ended else WORKER_READS

    def spend(self, site: Site, reads: int) -> None:
        """The first read also sets the worker's aside, so that what it finds can be acted on."""
        if site in self.spent:
            self.spent[site].reads += reads
        else:
            self.spent[site] = self.tick.allowance.spend(site, reads + self.worker_reads, self.tick.interval)

    def release_worker_reads(self) -> None:
        for spending in self.spent.values():
            spending.reads -= self.worker_reads


@dataclass
class _CountedBackend:
    view: _View
    site: Site

    def find(self, labels: Mapping[str, str], **options: Any) -> list[JobStatus]:
        self.view.spend(self.site, 1)
        return self.view.tick.deployment.cloud.backend(self.site).find(labels, **options)

    def observe(self, job: str) -> JobStatus:
        self.view.spend(self.site, 1)
        return self.view.tick.deployment.cloud.backend(self.site).observe(job)


@dataclass
class _SharedStorage:
    tick: Tick

    def get(self, uri: str) -> StoredObject | None:
        return self.tick.once(("get", uri), lambda: self.tick.deployment.storage.get(uri))

    def read(self, uri: str) -> bytes | None:
        return self.tick.deployment.storage.read(uri)

    def now(self) -> datetime:
        return self.tick.deployment.storage.now()

    def list(self, prefix: str, **options: Any) -> Iterator[StoredObject]:
        storage = self.tick.deployment.storage
        if options:
            return storage.list(prefix, **options)
        return iter(self.tick.once(("list", prefix), lambda: tuple(storage.list(prefix))))
