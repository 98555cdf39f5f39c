"""A journal in plain words: each change as a line, and a failure as one message."""

from collections import Counter
from collections.abc import Iterator

from trainops.config.values import format_duration
from trainops.core.console import job_id
from trainops.core.journal import Attempt, Ending, Journal
from trainops.core.links import console_links
from trainops.core.reasons import WORDS, Reason, advice


def said(ending: Ending) -> str:
    # Vertex AI ends the line with a long link to the log, which a report gives once.
    first_line = ending.message.strip().partition("\n")[0].partition(" To find out more")[0].rstrip()
    return WORDS[ending.reason] + (f" ({first_line})" if first_line else "")


def changes(old: Journal, new: Journal) -> Iterator[str]:
    if old.damage:
        yield f"Repaired the journal: {old.damage}."
    if new.revision != old.revision:
        yield f"Revision {new.revision} begins. " + ("Changed:" if new.past[-1].changes else "Nothing has changed.")
        yield from (f"  {change}" for change in new.past[-1].changes)
    if new.late and not old.late:
        yield f"This night is going to miss its finish_by of {new.request.finish_by:%H:%M} UTC."
    if new.ladder and new.ladder.behind_own_since and not (old.ladder and old.ladder.behind_own_since):
        yield "This deployment's own jobs hold the quota, so no dearer tier opens."
    before = {attempt.id: attempt for attempt in old.attempts}
    for attempt in new.attempts:
        on_machines = not (new.request.pipeline or new.request.automl)
        lines = _attempt_changes(before.get(attempt.id), attempt, on_machines)
        yield from (f"{attempt.tier}: {line}" for line in lines)
        if (was := before.get(attempt.id)) and _is_slow_to_stop(was, attempt):
            yield f"{attempt.tier}: {awaited(new, attempt)}"
    if new.stop and not old.stop:
        yield f"Stopping: {said(new.stop)}."


def _is_slow_to_stop(old: Attempt, new: Attempt) -> bool:
    sent_again = old.cancel_sent_at and new.cancel_sent_at and new.cancel_sent_at != old.cancel_sent_at
    return bool(new.cancel and not new.end and (sent_again or not (old.cancel or new.job)))


def awaited(journal: Journal, attempt: Attempt) -> str:
    """What an attempt that has not ended is waiting for."""
    if not attempt.job:
        until = attempt.intended_at + journal.request.timing.settle
        return f"{attempt.id} may have a job that lists do not show yet; looking for it until {until:%H:%M:%S} UTC."
    if attempt.cancel:
        state = "has not stopped yet"
    elif attempt.doubt_since:
        state = "is in an unclear state, and is being read again"
    else:
        state = "is running" if attempt.started_at and not attempt.machine_lost_at else "is waiting to run"
    return f"{attempt.id} (job {job_id(attempt.job)}) {state}."


def _attempt_changes(old: Attempt | None, new: Attempt, on_machines: bool) -> Iterator[str]:
    """A pipeline and an AutoML training find their own machines, and have no checkpoints."""
    if new.unrecorded:
        if old is None:
            yield f"cancelling job {job_id(new.twins[0])}: it has this request's label, but the journal had lost it."
        return
    if old is None:
        start = f"resume from {new.resume.uri}" if new.resume else "start fresh"
        asks = f"asks for a machine, to {start} and" if on_machines else "is being sent, to"
        yield f"{new.id} {asks} run for at most {format_duration(new.timeout)}."
        old = new.but(job=None, won=False, cancel=None, end=None)
    if new.job and not old.job:
        yield f"{new.id} is job {job_id(new.job)}."
    if new.won and not old.won and new.started_at:
        waited = format_duration(max(new.started_at, new.intended_at) - new.intended_at)
        yield f"{new.id} {'got a machine' if on_machines else 'started'} after {waited}."
    if new.machine_lost_at and not old.machine_lost_at:
        yield f"{new.id} lost its machine and waits for another."
    if new.restarted_at != old.restarted_at:
        yield f"{new.id} is running again."
    if new.doubt_since and not old.doubt_since:
        yield f"the state of {new.id} is unclear; reading it again."
    for twin in new.twins[len(old.twins) :]:
        yield f"cancelling job {job_id(twin)}, a late twin of {new.id}."
    if new.cancel and not old.cancel:
        yield f"cancelling {new.id}: {said(new.cancel)}."
    if new.end and not old.end:
        yield f"{new.id} ended: {said(new.end)}."


def tier_summaries(journal: Journal) -> Iterator[str]:
    for tier in journal.request.tiers:
        attempts = [attempt for attempt in journal.current if attempt.tier == tier.name]
        outcomes = Counter(_outcome(attempt) for attempt in attempts for _ in range(1 + attempt.repeats))
        parts = [outcome if times == 1 else f"{outcome}, {times} times" for outcome, times in outcomes.items()]
        yield f"{tier.name}: {'; '.join(parts) or 'not asked'}"


def _outcome(attempt: Attempt) -> str:
    waited = attempt.job and attempt.cancel and not attempt.started_at
    if attempt.end and waited and attempt.reason is not Reason.UNKNOWN:
        return f"waited without a machine, then {WORDS[attempt.end.reason]}"
    return said(attempt.end) if attempt.end else "running" if attempt.started_at else "waiting"


def featured_attempt(journal: Journal) -> Attempt | None:
    """The attempt that a person wants to look at."""
    return max(reversed(journal.current), key=lambda a: (a.won, bool(a.started_at), bool(a.job)), default=None)


def failure_report(journal: Journal, log_tail: str = "") -> str:
    failure, attempt = journal.failure, featured_attempt(journal)
    assert failure
    lines = [f"{journal.key} failed: {WORDS[failure.reason]}.", *failure.message.strip().splitlines()]
    lines.append(f"What to do: {advice(failure.reason, journal.request)}")
    if attempt:
        lines += ["What happened on each tier:", *(f"  {line}" for line in tier_summaries(journal))]
        if log_tail:
            lines += ["The job's last lines:", *(f"  {line}" for line in log_tail.splitlines())]
        lines += [f"{name.capitalize()}: {url}" for name, url in console_links(attempt).items()]
    return "\n".join(lines)
