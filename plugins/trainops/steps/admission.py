"""A request's way onto the ladder: its turn, then the run's lock, then a GPU slot."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from trainops.config.problems import some
from trainops.core import transitions
from trainops.core.journal import Journal
from trainops.core.objects import StoredObject
from trainops.core.reasons import Reason
from trainops.core.request import Site
from trainops.steps.deployment import Deployment, Outrun
from trainops.steps.gate import Gate, has_lost_its_holder, holder_of, release
from trainops.steps.index import live_requests, mark_live
from trainops.steps.order import OutOfOrder, Runs, goes_after, is_its_turn
from trainops.steps.recall import recalled_tiers
from trainops.steps.repair import rebuild_gate
from trainops.steps.resume import NoCheckpoint, find_parent

MAX_HOLDERS_CHECKED = 8

Settle = Callable[[str], Journal | None]
"""Brings another request's journal up to date, and closes it if it is over. None if it cannot be read."""


@dataclass(frozen=True)
class Blocked:
    by: str
    visible: bool = True
    """Whether a `WaitingLine` will see the way clear; otherwise only asking again can tell."""
    for_a_slot: bool = False
    unwatched_jobs: frozenset[tuple[Site, str]] = frozenset()
    """The jobs of those in the way that no Airflow supervises. Nobody else may notice when one ends."""


def admit(deployment: Deployment, journal: Journal, runs: Runs | None, settle: Settle) -> Journal | Blocked:
    """The journal to store next: admitted, or stopped because it never can be."""
    settle = partial(_settle_or_end, deployment, runs, settle)
    try:
        if blocked := _take_turn(deployment, journal, runs, settle) or _pass_gate(deployment, journal, settle):
            return blocked
        parent = find_parent(deployment, journal)
    except (OutOfOrder, NoCheckpoint) as error:
        reason = Reason.OUT_OF_ORDER if isinstance(error, OutOfOrder) else Reason.NO_CHECKPOINT
        return journal.stopped(reason, str(error), deployment.now())
    return transitions.admitted(journal, parent, recalled_tiers(deployment, journal.request), deployment.now())


def _settle_or_end(deployment: Deployment, runs: Runs | None, settle: Settle, key: str) -> Journal | None:
    """Also ends a request in the way that has no job and whose Airflow run is over, so that no reaper is needed."""
    journal = settle(key)
    if not (runs and journal and journal.owner.dag_id) or journal.unended or journal.over:
        return journal
    if why := runs.why_over(journal.owner):
        # On top of the snapshot read before Airflow was asked: a run cleared since has written a newer one.
        with suppress(Outrun):
            deployment.save(journal, journal.stopped(Reason.CANCELLED, why, deployment.now()))
        return settle(key)
    return journal


def _take_turn(deployment: Deployment, journal: Journal, runs: Runs | None, settle: Settle) -> Blocked | None:
    request = journal.request
    # A night that holds the lock has had its turn, even if an earlier one has been sent again since.
    if not (request.turn or request.needs_checkpoint) or Gate(deployment, journal).holds_lock:
        return None
    for other in goes_after(journal, live_requests(deployment, request.run_id)):
        settled = settle(other.key)
        if not settled or not settled.closed_at or settled.next_request:
            what = f"the night of {other.night}" if request.turn else f"{other.key}, which came first"
            return Blocked(what + _way_out(other.key, settled), unwatched_jobs=_unwatched_jobs([settled]))
    if not request.turn or is_its_turn(deployment, journal, runs):
        return None
    previous = deployment.find_readable(request.turn.previous_key)
    if previous and not previous.closed_at:
        mark_live(deployment, previous)  # Its validate may have been killed before it could, hiding it from everyone.
    way_out = "if its run stays queued, unpause its backfill or delete the run"
    return Blocked(f"the night of {request.turn.previous_start.date()} to start ({way_out})", visible=False)


def _way_out(key: str, holder: Journal | None) -> str:
    """Nothing can prove that a terminal is gone, and without it a request that has no job goes no further."""
    if not holder:
        return f" (its journal cannot be read: run `trainops cancel {key}`)"
    if holder.owner.kind == "airflow" or holder.unended:
        return ""
    return f" (if its terminal was closed, repeat its command or run `trainops cancel {key}`)"


def _unwatched_jobs(holders: Iterable[Journal | None]) -> frozenset[tuple[Site, str]]:
    unwatched = (holder for holder in holders if holder and holder.owner.kind != "airflow")
    return frozenset((attempt.site, attempt.job) for holder in unwatched for attempt in holder.unended if attempt.job)


def _pass_gate(deployment: Deployment, journal: Journal, settle: Settle) -> Blocked | None:
    holders: dict[str, Journal | None] = {}

    def settle_and_note(key: str) -> Journal | None:
        holders[key] = settle(key)
        return holders[key]

    def clear_the_way(held: list[StoredObject]) -> int:
        nameless = any(has_lost_its_holder(deployment, stored) for stored in held)
        return (nameless and rebuild_gate(deployment)) + free_abandoned(deployment, held, settle_and_note)

    gate = Gate(deployment, journal)
    if not gate.take_lock():
        clear_the_way([gate.lock] if gate.lock else [])
        gate = Gate(deployment, journal)
        if not gate.take_lock():
            holder = holder_of(gate.lock)
            if not holder:
                return Blocked("another request, which has this run's lock")
            way_out = _way_out(holder.key, holders[holder.key]) if holder.key in holders else ""
            jobs = _unwatched_jobs(holders.values())
            return Blocked(f"{holder.key}, which has this run's lock{way_out}", unwatched_jobs=jobs)
    if gate.take_slot():
        return None
    held = sorted(gate.slots.held, key=lambda slot: slot.updated)
    if clear_the_way(held[:MAX_HOLDERS_CHECKED]):
        gate = Gate(deployment, journal)
        if gate.take_slot():
            return None
    return Blocked(_slot_wait(gate, holders), for_a_slot=True, unwatched_jobs=_unwatched_jobs(holders.values()))


def _slot_wait(gate: Gate, holders: dict[str, Journal | None]) -> str:
    """Names those who hold the slots, and those who are ahead in the queue."""
    held_by, ahead = (
        some(holder.key for holder in map(holder_of, objects) if holder)
        for objects in (sorted(gate.slots.held, key=lambda slot: slot.updated), gate.ahead)
    )
    words = "the one GPU slot" if gate.limit == 1 else f"one of the {gate.limit} GPU slots"
    words += f", held by {held_by}" if held_by else ""
    words += next((_way_out(key, None) for key, holder in holders.items() if not holder), "")
    return words + (f"; ahead in the queue: {ahead}" if ahead else "")


def free_abandoned(deployment: Deployment, held: list[StoredObject], settle: Settle) -> int:
    """Frees each lock, slot or place in the queue whose holder has ended, or has been rolled back."""
    freed = 0
    for stored in held:
        holder = holder_of(stored)
        journal = settle(holder.key) if holder else None
        if holder and journal and (journal.revision != holder.revision or journal.closed_at):
            release(deployment, stored)
            freed += 1
    return freed
