"""The one function that decides. Tasks, the trigger, the command line, the reaper and simulations all call it."""

from datetime import datetime, timedelta

from trainops.config.values import format_duration
from trainops.core.deadlines import give_up_at, late_at
from trainops.core.decisions import Admit, Cancel, Decision, Finish, Probe, Wait, Write
from trainops.core.facts import absorb
from trainops.core.journal import Attempt, Journal
from trainops.core.ladder import Climb
from trainops.core.observation import ALIVE, MAYBE_ALIVE, Phase, Seen
from trainops.core.reasons import Reason
from trainops.core.request import DEFAULT_WAIT
from trainops.core.verdicts import cancel_the_unwanted, conclude, machine_deadline

CANCEL_AGAIN_AFTER = timedelta(minutes=1)


def decide(journal: Journal, seen: Seen, now: datetime) -> Decision:
    """What to do next. The journal holds the request; `seen` must have been observed after it was read."""
    updated = conclude(absorb(journal, seen, now), {attempt.id for attempt in journal.unended}, now)
    updated = _check_clocks(updated, seen, now)
    if updated is not journal:
        return Write(updated)
    alarms = [late_at(journal, now), *_attempt_alarms(journal)]
    unwanted = [(attempt, jobs) for attempt in journal.attempts if (jobs := _unwanted_jobs(attempt, seen))]
    for attempt, jobs in unwanted:
        if not attempt.cancel_sent_at or now >= attempt.cancel_sent_at + CANCEL_AGAIN_AFTER:
            return Cancel(attempt, jobs)
        alarms.append(attempt.cancel_sent_at + CANCEL_AGAIN_AFTER)
    if journal.over and not unwanted:
        return Finish()
    move = _advance(journal, seen, now)
    if isinstance(move, Write):
        return Write(cancel_the_unwanted(move.journal, now))
    if isinstance(move, Wait):
        until = min((alarm for alarm in (*alarms, move.until) if alarm and alarm > now), default=None)
        return Admit(until) if until and not journal.admitted_at else Wait(until)
    return move


def _check_clocks(journal: Journal, seen: Seen, now: datetime) -> Journal:
    if (late := late_at(journal, now)) and now >= late:
        journal = journal.but(late=True)
    # An unsettled intent, a missing error or a site that does not answer may yet turn out to have a job that ran.
    unsure = any(not a.job or a.doubt_since or a.site in seen.unreachable for a in journal.unended)
    if not journal.winner and not unsure and (deadline := give_up_at(journal)) and now >= deadline:
        what = "a machine" if journal.admitted_at else "its turn"
        message = f"Gave up after waiting {format_duration(now - journal.opened_at)} for {what}."
        journal = cancel_the_unwanted(journal.stopped(Reason.OUT_OF_TIME, message, now), now)
    return journal


def _attempt_alarms(journal: Journal) -> list[datetime]:
    timing = journal.request.timing
    unsettled = [attempt.intended_at + timing.settle for attempt in journal.unended if not attempt.job]
    return unsettled + [attempt.doubt_since + timing.doubt for attempt in journal.unended if attempt.doubt_since]


def _unwanted_jobs(attempt: Attempt, seen: Seen) -> tuple[str, ...]:
    """The live jobs that the journal says must stop."""
    # An unknown state may be an ending, so a twin in one is cancelled once and not waited for.
    live = ALIVE if attempt.cancel_sent_at else MAYBE_ALIVE
    twins = tuple(name for name in attempt.twins if (job := seen.job(name)) and job.phase in live)
    own = seen.job(attempt.job) if attempt.cancel and not attempt.end else None
    return (*twins, own.name) if own and own.phase is not Phase.MISSING else twins


def _advance(journal: Journal, seen: Seen, now: datetime) -> Decision:
    if journal.stop or journal.trained:
        return Wait(None)
    if winner := journal.winner:
        return _watch(journal, winner, seen, now)
    # A site that does not answer holds up the others only for its tier's wait.
    unseen = [attempt for attempt in journal.unended if attempt.site in seen.unreachable]
    waits = (a.intended_at + (journal.request.tier(a.tier).wait or DEFAULT_WAIT) for a in unseen)
    if (patience := max(waits, default=now)) > now:
        return Wait(patience)
    # A job whose fate is in doubt may have run, or may have failed in a way that forbids another attempt.
    in_doubt = any(attempt.doubt_since or not attempt.job for attempt in journal.unended if attempt not in unseen)
    lost_job_lives = any(attempt.unrecorded and _unwanted_jobs(attempt, seen) for attempt in journal.attempts)
    if not journal.ladder or in_doubt or lost_job_lives or _is_being_cancelled_elsewhere(journal, seen):
        return Wait(give_up_at(journal))
    move = Climb(journal, journal.ladder, now).next_move(seen)
    return Wait(min(filter(None, (move.until, give_up_at(journal))), default=None)) if isinstance(move, Wait) else move


def _is_being_cancelled_elsewhere(journal: Journal, seen: Seen) -> bool:
    """Whoever has cancelled every job wants no other, however long the cancels take."""
    jobs = [seen.job(attempt.job) for attempt in journal.unended if not attempt.cancel]
    return bool(jobs) and all(job and job.phase is Phase.CANCELLING for job in jobs)


def _watch(journal: Journal, winner: Attempt, seen: Seen, now: datetime) -> Decision:
    assert winner.started_at
    alarms = [winner.started_at + winner.timeout, machine_deadline(journal, winner)]
    stall_after, job, progress = journal.request.stall_after, seen.job(winner.job), seen.progress
    if stall_after and job and job.phase is Phase.RUNNING and not winner.cancel:
        last_sign = _last_sign(winner, seen)
        if progress and progress.checked_at >= last_sign + stall_after:
            message = f"No new checkpoint or heartbeat for {format_duration(progress.checked_at - last_sign)}."
            return Write(journal.stopped(Reason.STALLED, message, now))
        due = max(last_sign + stall_after, winner.probe_after or last_sign)
        if now >= due:
            return Probe(winner)
        alarms.append(due)
    return Wait(min(filter(None, alarms)))


def _last_sign(winner: Attempt, seen: Seen) -> datetime:
    """When the job last showed that it is well, by the worker's clock. Google's clock dates the signs."""
    job, progress = seen.job(winner.job), seen.progress
    signs = [winner.started_at, winner.restarted_at, job.started_at if job else None]
    if progress:
        return max(filter(None, (*signs, progress.newest))) + progress.clock_ahead
    return max(filter(None, signs))


def with_progress(journal: Journal, seen: Seen) -> Journal:
    """Notes when the winner is next worth a probe, so that all who watch it share the one that was just made."""
    winner, stall_after, progress = journal.winner, journal.request.stall_after, seen.progress
    if not (winner and stall_after and progress):
        return journal
    due = _last_sign(winner, seen) + stall_after
    return journal.with_attempt(winner.but(probe_after=due)) if due > progress.checked_at else journal
