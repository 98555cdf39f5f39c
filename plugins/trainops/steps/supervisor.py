"""Carries out what `decide` asks for, until it says to wait. Any number may run at once, and any may be killed."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from trainops.cloud.protocols import CloudError, Refused, Throttled, Unavailable
from trainops.core import transitions
from trainops.core.classify import classify_refusal
from trainops.core.decide import decide, with_progress
from trainops.core.decisions import Admit, Cancel, Create, Decision, Finish, Probe, Wait, Write
from trainops.core.facts import ending
from trainops.core.journal import Attempt, Journal
from trainops.core.narration import awaited
from trainops.core.observation import Seen
from trainops.core.reasons import NO_MACHINE, Reason
from trainops.core.request import Site
from trainops.core.verdicts import cancel_the_unwanted
from trainops.steps.admission import Blocked, admit
from trainops.steps.claims import claim
from trainops.steps.close import close
from trainops.steps.deployment import Deployment, Outrun, Ticket
from trainops.steps.finished import look
from trainops.steps.index import mark_live
from trainops.steps.observe import Fleet, probe, search_ladder
from trainops.steps.order import Runs
from trainops.steps.pace import take_token
from trainops.steps.pins import pin
from trainops.steps.recall import note_the_climb
from trainops.steps.resume import starting_point
from trainops.steps.upload import upload_launch_files

LONGEST_CREATE = timedelta(seconds=60)
MAX_SLOW_LOOKS = 2


@dataclass(frozen=True)
class Standing:
    """Where a request stands when there is nothing more to do for now."""

    journal: Journal
    finished: bool = False
    until: datetime | None = None
    blocked: Blocked | None = None
    not_before: datetime | None = None
    """`decide` wants a job, and the pace of creates allows none until then."""


@dataclass
class Supervisor:
    deployment: Deployment
    runs: Runs | None = None
    may_create: bool = True
    fleet: Callable[[Site], Fleet] | None = None
    interrupted: Callable[[], bool] = lambda: False
    """Whether a stop is on its way to the journal, so that no further job may be made."""
    job_ended: bool = False
    """The watcher has just seen no live job of this request, so the first look needs no list."""
    _reported: set[Site] = field(default_factory=set, init=False)

    def drive(self, ticket: Ticket, known: Journal | None = None) -> Standing:
        """Advances the ticket's revision, beginning it first if the one before has failed."""
        found = self.deployment.load(ticket.key, known)
        standing = self.advance(found)
        if not known:
            self.say_what_is_awaited(found, standing.journal)
        while standing.finished and (request := standing.journal.next_request):
            if standing.journal.revision >= ticket.revision:
                break
            upload_launch_files(self.deployment, request)
            closed = close(self.deployment, standing.journal)
            standing = self.advance(self.deployment.update(closed, lambda j: self._revise(j, ticket)))
        return standing

    def say_what_is_awaited(self, found: Journal, journal: Journal) -> None:
        """Only changes are narrated, so someone who has just come would hear nothing of the rest."""
        for attempt in journal.unended:
            if attempt in found.attempts:
                self.deployment.say(f"{attempt.tier}: {awaited(journal, attempt)}")

    def _revise(self, journal: Journal, ticket: Ticket) -> Journal:
        if not journal.next_request or journal.revision >= ticket.revision:
            return journal
        # A cancel that lost to success leaves nothing to train again.
        return (
            transitions.revised(journal, self.deployment.now()) if journal.failure else journal.but(next_request=None)
        )

    def advance(self, journal: Journal, also: Iterable[Site] = ()) -> Standing:
        try:
            return self._advance(journal, also)
        except CloudError:
            with suppress(CloudError):
                self._cancel_unseen(self.deployment.load(journal.key, journal))
            raise

    def _cancel_unseen(self, journal: Journal) -> None:
        """A region that does not answer must not keep an unwanted job alive in one that does."""
        deployment = self.deployment
        for attempt in deployment.update(journal, lambda j: cancel_the_unwanted(j, deployment.now())).unended:
            if attempt.job and attempt.cancel and not attempt.cancel_sent_at:
                with suppress(CloudError):
                    deployment.cloud.backend(attempt.site).cancel(attempt.job)

    def _advance(self, journal: Journal, also: Iterable[Site]) -> Standing:
        deployment, fleet = self.deployment, self.fleet
        seen: Seen | None = None
        looked_at, progress, slow_looks = deployment.now(), None, 0
        if self.job_ended and journal.unended == [journal.winner]:
            self.job_ended, seen = False, look(deployment, journal, lambda site: Fleet(()))
        while True:
            if journal.damage:
                journal = self._repair(journal)
            if not seen:
                looked_at, seen = deployment.now(), look(deployment, journal, fleet, also)
                self._report_unreachable(seen)
            now = deployment.now()
            # A worker that was frozen would judge an old sight by today's clock. A slow API must not stop all work.
            if now - looked_at > journal.request.timing.doubt / 3 and slow_looks < MAX_SLOW_LOOKS:
                seen, slow_looks = None, slow_looks + 1
                continue
            decision, slow_looks = decide(journal, replace(seen, progress=progress), now), 0
            if isinstance(decision, Probe):
                progress = probe(deployment, journal, decision.attempt)
                journal = note_progress(deployment, journal, replace(seen, progress=progress))
            elif fleet and isinstance(decision, Write):
                # A shared listing may be older than the journal. It can only show that there is nothing to do.
                seen, fleet = None, None
            else:
                try:
                    step = self._step(journal, seen, decision)
                except Outrun:
                    step = deployment.load(journal.key, journal), None
                if isinstance(step, Standing):
                    return step
                journal, seen = step

    def _repair(self, journal: Journal) -> Journal:
        """Stores what could be read as the newest snapshot. If another writer is first, that one has done it."""
        if not journal.closed_at:
            mark_live(self.deployment, journal)
        try:
            return self.deployment.save(journal, journal)
        except Outrun:
            return self.deployment.load(journal.key)

    def _report_unreachable(self, seen: Seen) -> None:
        for site in sorted(seen.unreachable.keys() - self._reported):
            self.deployment.say(f"The jobs in {site.project}/{site.region} cannot be seen: {seen.unreachable[site]}")
        self._reported = set(seen.unreachable)

    def _step(self, journal: Journal, seen: Seen, decision: Decision) -> Standing | tuple[Journal, Seen | None]:
        deployment, may_create = self.deployment, self.may_create and not self.interrupted()
        match decision:
            case Write(changed):
                return self._write(journal, changed), seen
            case Cancel(attempt, jobs):
                for job in jobs:
                    deployment.cloud.backend(attempt.site).cancel(job)
                return deployment.save(
                    journal, journal.with_attempt(attempt.but(cancel_sent_at=deployment.now()))
                ), seen
            case Admit(until) if may_create:
                admitted = admit(deployment, journal, self.runs, self.settle)
                if isinstance(admitted, Blocked):
                    return Standing(journal, until=until, blocked=admitted)
                pin(deployment, admitted.parent.uri if admitted.parent else None)
                return deployment.save(journal, admitted), seen
            case Create() as create if may_create:
                if not_before := take_token(deployment, create.tier.site):
                    return Standing(journal, until=not_before, not_before=not_before)
                if (seen := search_ladder(deployment, journal, seen)).unrecorded:
                    return journal, seen
                return self._create(journal, create), None
            case Wait(until):
                if any(attempt.cancel and attempt.site in seen.unreachable for attempt in journal.unended):
                    self._cancel_unseen(journal)
                return Standing(journal, until=until)
            case Finish():
                return Standing(journal, finished=True)
        return Standing(journal)

    def _write(self, journal: Journal, changed: Journal) -> Journal:
        saved = self.deployment.save(journal, changed)
        if (saved.winner or saved.stop) and not (journal.winner or journal.stop):
            with suppress(CloudError):  # Only a hint, and rivals are waiting to be cancelled.
                note_the_climb(self.deployment, saved)
        return saved

    def _create(self, journal: Journal, create: Create) -> Journal:
        deployment, request = self.deployment, journal.request
        backend = deployment.cloud.backend(create.tier.site)
        resume = starting_point(deployment, journal)
        attempt_id = next(name for name in transitions.candidate_ids(journal) if claim(deployment, request, name))
        journal = deployment.save(journal, transitions.intended(journal, create, attempt_id, resume, deployment.now()))
        # Only the writer of an intent gets here. A third of the settling time to begin, a third to be answered,
        # and the rest for lists to catch up.
        intent, deadline = journal.attempts[-1], min(request.timing.settle / 3, LONGEST_CREATE)
        if deployment.now() - intent.intended_at > deadline:
            return self._answer(journal, intent, lambda a: a.but(end=ending(Reason.NOT_CREATED, "", deployment.now())))
        try:
            job = backend.create(request, intent, deadline).name
        except CloudError as error:
            code, message = error.code, str(error)
            # A 503 that names a stock-out is as clear as a 429 that does.
            if isinstance(error, Refused | Throttled) or classify_refusal(0, message) in NO_MACHINE:
                return self._answer(journal, intent, lambda a: transitions.refused(a, code, message, deployment.now()))
            deployment.say(f"{intent.tier}: no clear answer to the create ({error}). {awaited(journal, intent)}")
            return journal
        return self._answer(journal, intent, lambda a: transitions.created(a, job), even_if_settled=True)

    def _answer(
        self, journal: Journal, intent: Attempt, change: Callable[[Attempt], Attempt], *, even_if_settled: bool = False
    ) -> Journal:
        def record(current: Journal) -> Journal:
            same = (a for a in current.attempts if (a.id, a.intended_at) == (intent.id, intent.intended_at))
            if not (attempt := next(same, None)):
                return current  # It was folded or rolled back meanwhile. Any job of its is found by its label.
            unsettled = not attempt.job and not attempt.end
            return current.with_attempt(change(attempt)) if unsettled or even_if_settled else current

        return self.deployment.update(journal, record)

    def settle(self, key: str) -> Journal | None:
        """Looks after someone else's request, creating nothing. None if that cannot be done."""
        quiet = self.deployment.speaking_of(key)
        try:
            standing = Supervisor(quiet, may_create=False, fleet=self.fleet).advance(quiet.load(key))
            return close(quiet, standing.journal) if standing.finished else standing.journal
        except Unavailable:
            raise
        except Exception as error:  # Whatever is wrong with that request must not end the one that waits for it.
            quiet.say(str(error) or repr(error))
            return None


def note_progress(deployment: Deployment, journal: Journal, seen: Seen) -> Journal:
    """Stores when the next probe is due. It only saves listings, so losing to another writer does no harm."""
    with suppress(Outrun):
        return journal if (noted := with_progress(journal, seen)) is journal else deployment.save(journal, noted)
    return journal


def request_stop(deployment: Deployment, journal: Journal, message: str, revision: int | None = None) -> Journal:
    """Journals that every revision up to this one must end, or never begin. Default: all that `journal` knows of."""
    last = revision or journal.revision + bool(journal.next_request)

    def stop(current: Journal) -> Journal:
        if current.revision > last:
            return current
        stopped = current.stopped(Reason.CANCELLED, message, deployment.now())
        return stopped.but(next_request=None) if current.revision < last else stopped

    return deployment.update(journal, stop)
