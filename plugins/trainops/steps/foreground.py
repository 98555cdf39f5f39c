"""The DAG's steps in one process, for a terminal."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from threading import Event
from typing import TypeVar

from trainops.cloud.protocols import CloudError, Refused, Unavailable
from trainops.config.problems import InvalidInput
from trainops.core.journal import Journal
from trainops.steps.backoff import backoff_seconds
from trainops.steps.cleanup import clean_up
from trainops.steps.deployment import Deployment, Ticket, poll_seconds
from trainops.steps.gate import Gate
from trainops.steps.observe import Fleet
from trainops.steps.supervisor import Standing, Supervisor
from trainops.steps.upload import upload_config
from trainops.steps.verify import verify
from trainops.steps.waiting import WaitingLine, waits_for_a_slot

T = TypeVar("T")
FIRST_PAUSE_SECONDS = 0.2
LONGEST_QUEUE_PAUSE_POLLS = 6
"""In poll intervals: 24 seconds by default, so that a waiter starts within half a minute of a free slot."""
RECHECK_HOLDERS_AFTER_POLLS = 225


class Interrupted(Exception):
    """Someone asked to stop."""


class Foreground:
    """Setting `interrupt` cancels the request at the next safe point, so that no create is cut off."""

    def __init__(self, deployment: Deployment, ticket: Ticket, interrupt: Event | None = None) -> None:
        self.deployment, self.ticket, self.interrupt = deployment, ticket, interrupt or Event()
        self._queue_pause = poll_seconds()

    def run(self) -> Journal:
        """Trains, verifies and cleans up."""
        try:
            journal = self._supervise(lambda standing: standing.finished).journal
        except Interrupted:
            return self.stop("Interrupted in the terminal.")
        patiently(self.deployment, lambda: verify(self.deployment, journal), Event())
        return self.stop("The command ended.")

    def submit(self) -> Journal:
        """Returns as soon as Vertex has accepted or refused a job."""

        def answered(standing: Standing) -> bool:
            journal = standing.journal
            has_job = not journal.next_request and any(attempt.job for attempt in journal.current)
            return standing.finished or (bool(standing.blocked or has_job) and not self.interrupt.is_set())

        try:
            standing = self._supervise(answered)
        except Interrupted:
            return self.stop("Interrupted in the terminal.")
        if standing.blocked:
            return self.stop(f"It would have to wait for {standing.blocked.by}. Wait, or use `trainops cancel`.")
        return self.stop("The command ended.") if standing.finished else standing.journal

    def stop(self, why: str) -> Journal:
        """Cancels what is alive, waits until it has stopped, and writes the receipt."""
        return self._repeat(
            lambda _: clean_up(self.deployment, self.ticket, why), lambda s: s.finished, Event()
        ).journal

    def _supervise(self, done: Callable[[Standing], bool]) -> Standing:
        supervisor = Supervisor(self.deployment, interrupted=self.interrupt.is_set)
        try:
            patiently(self.deployment, lambda: upload_config(self.deployment, self.ticket), self.interrupt)
            return self._repeat(lambda known: supervisor.drive(self.ticket, known), done, self.interrupt)
        except InvalidInput as error:
            self.stop(str(error))
            raise
        except Refused as error:
            # Left open it would hold up its run. A job, or a DAG's request, must not suffer for this terminal's rights.
            journal = self.deployment.load(self.ticket.key)
            if not journal.unended and journal.owner.kind != "airflow":
                self.stop(str(error))
            raise

    def _repeat(
        self, step: Callable[[Journal | None], Standing], done: Callable[[Standing], bool], interrupt: Event
    ) -> Standing:
        last: Standing | None = None
        pause = 0.0
        while True:
            known = last.journal if last else None
            standing = patiently(self.deployment, partial(step, known), interrupt)
            if done(standing):
                return standing
            if standing.blocked and not (last and last.blocked and last.blocked.by == standing.blocked.by):
                self.deployment.say(f"Waiting for {standing.blocked.by}.")
            last = standing
            if standing.blocked:
                self._wait_in_line(standing)
                continue
            changed = not known or known.sequence != standing.journal.sequence
            pause = next_pause(pause, changed=changed)
            until = (standing.until - self.deployment.now()).total_seconds() if standing.until else pause
            interrupt.wait(until if standing.not_before else min(pause, until))

    def _wait_in_line(self, standing: Standing) -> None:
        """Returns when admission is worth another try. Until then each look costs at most three calls."""
        deployment, poll = self.deployment, poll_seconds()
        recheck_at = deployment.now() + timedelta(seconds=RECHECK_HOLDERS_AFTER_POLLS * poll)
        until = min(standing.until or recheck_at, recheck_at)
        try:
            while not self.interrupt.wait(min(self._queue_pause, (until - deployment.now()).total_seconds())):
                self._queue_pause = min(2 * self._queue_pause, LONGEST_QUEUE_PAUSE_POLLS * poll)
                if deployment.now() >= until or not self._is_still_blocked(standing):
                    return
        except Unavailable:
            return  # The next try at admission meets it again, and says so.
        except BaseException:
            # The terminal is closing. The same command takes the same place again.
            if standing.journal.owner.kind != "airflow":
                with suppress(CloudError):
                    Gate(deployment, standing.journal).leave_queue()
            raise

    def _is_still_blocked(self, standing: Standing) -> bool:
        blocked, line = standing.blocked, WaitingLine(self.deployment)
        assert blocked
        gate = line.gate(standing.journal)
        if not blocked.visible or not (waits_for_a_slot(gate) if blocked.for_a_slot else line.waits_for_its_run(gate)):
            return False
        if blocked.for_a_slot:
            gate.stay_in_queue()
        fleet = cache(partial(Fleet.list, self.deployment))
        with suppress(Refused):  # This terminal may have no rights in another request's project.
            return all(job in fleet(site).names for site, job in blocked.unwatched_jobs)
        return True


def next_pause(pause: float, *, changed: bool) -> float:
    """Short after a change, and ever longer up to the poll interval."""
    return min(FIRST_PAUSE_SECONDS if changed else pause * 1.3, poll_seconds())


def patiently(deployment: Deployment, call: Callable[[], T], interrupt: Event) -> T:
    """Waits out an outage."""
    failures = 0
    while not interrupt.is_set():
        try:
            return call()
        except Unavailable as error:
            deployment.say(f"Google Cloud is not answering ({error}); trying again.")
            interrupt.wait(backoff_seconds(failures, poll_seconds()))
            failures += 1
    raise Interrupted
