"""What the operators share: retries, the ticket, and deferring while there is nothing to do."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, NoReturn

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from trainops.cloud.protocols import CloudError, Unavailable
from trainops.config.alerts import AlertRoute
from trainops.config.defaults import Home
from trainops.config.problems import InvalidInput
from trainops.core.alerts import Alert
from trainops.core.journal import Journal
from trainops.core.links import console_links
from trainops.core.narration import featured_attempt
from trainops.core.stored import restore
from trainops.orchestration.connection import connect
from trainops.orchestration.links import CONSOLE_LINKS
from trainops.orchestration.metrics import emit_metrics
from trainops.orchestration.notifiers import notify
from trainops.orchestration.trigger import RequestTrigger
from trainops.steps.alerts import post_due_alerts
from trainops.steps.backoff import backoff_seconds
from trainops.steps.deployment import Deployment, Ticket, poll_seconds
from trainops.steps.outbox import Outbox, Sender
from trainops.steps.supervisor import Standing

LONGEST_UNSEEN_WAIT_SECONDS = 300.0
RECHECK_HOLDERS_AFTER_SECONDS = 900.0


class TrainopsOperator(BaseOperator):
    """Retries with back-off for some twenty minutes. Only a verdict skips the retries."""

    def __init__(
        self,
        *,
        retries: int = 8,
        retry_delay: timedelta = timedelta(seconds=10),
        retry_exponential_backoff: Any = 2,
        max_retry_delay: timedelta = timedelta(minutes=5),
        # Later tasks go first, or a cancel would queue behind every request of a backfill that has yet to begin.
        weight_rule: Any = "upstream",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            retries=retries,
            retry_delay=retry_delay,
            retry_exponential_backoff=retry_exponential_backoff,
            max_retry_delay=max_retry_delay,
            weight_rule=weight_rule,
            **kwargs,
        )

    def deployment(self, home: Home) -> Deployment:
        return Deployment(home, connect(home), self.say)

    def say(self, line: str) -> None:
        self.log.info("%s", line)

    def sender(self, context: Context) -> Sender:
        def send(route: AlertRoute, alert: Alert) -> bool:
            try:
                notify(route, alert, context)
            except Exception as error:
                self.log.error("The alert %r did not go out through %s: %r", alert.subject, route.notifier, error)
                return False
            self.say(f"Sent the alert {alert.subject!r} through {route.notifier}.")
            return True

        task = context["ti"]
        return Sender(f"{task.dag_id}/{task.run_id}/{task.task_id}", send)

    def alert_once(self, context: Context, deployment: Deployment, journal: Journal, name: str, alert: Alert) -> None:
        """For an alert that `due_alerts` does not know. `name` tells it from the request's others."""
        with self._outbox(deployment) as outbox:
            if outbox.post(f"{journal.key}/{name}", journal.request.alerts, replace(alert, about=journal.owner)):
                outbox.send(self.sender(context), f"{journal.key}/")

    def tell(self, context: Context, deployment: Deployment, journal: Journal) -> None:
        """Sends the alerts that are due and, once the request is closed, its metrics."""
        with self._outbox(deployment) as outbox:
            if post_due_alerts(deployment, journal):
                outbox.send(self.sender(context), f"{journal.key}/")
            if journal.closed_at and outbox.mark_done(f"{journal.key}/{journal.revision}-metrics"):
                emit_metrics(journal, deployment.now())

    @contextmanager
    def _outbox(self, deployment: Deployment) -> Iterator[Outbox]:
        """Its trouble never changes a verdict."""
        try:
            yield Outbox(deployment)
        except CloudError as error:
            self.log.warning("Alerts and metrics could not be recorded: %s", error)

    def fail(self, verdict: str) -> NoReturn:
        lines = verdict.splitlines()
        for line in lines:
            self.log.error("%s", line)
        # Airflow opens a log at its end, where only the exception is in view.
        advice = [line for line in lines if line.startswith("What to do:")]
        raise AirflowFailException(" ".join([*lines[:1], *(advice or lines[1:])[:1]])) from None


class RequestOperator(TrainopsOperator):
    """A task that works on the request which the task `validate_task_id` accepted."""

    def __init__(self, *, validate_task_id: str = "validate", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.validate_task_id = validate_task_id
        self.console_links: dict[str, str] = {}

    def ticket(self, context: Context) -> Ticket:
        value = context["ti"].xcom_pull(task_ids=self.validate_task_id)
        if value is None:
            self.fail(f"The task {self.validate_task_id} accepted no request. Clear the whole run.")
        return restore(Ticket, value)

    def show(self, context: Context, deployment: Deployment, journal: Journal) -> None:
        """Called with the newest journal whenever the task has done what it could."""
        if attempt := featured_attempt(journal):
            self.console_links = console_links(attempt)
        self.tell(context, deployment, journal)


class SupervisingOperator(RequestOperator):
    """Acts, then defers until there is something to do again. Being killed cancels nothing."""

    operator_extra_links = CONSOLE_LINKS
    until_machine = False
    job_ended = False
    """Whether the trigger that woke this task saw the request's one job end."""

    def act(self, context: Context, deployment: Deployment, ticket: Ticket) -> Standing:
        raise NotImplementedError

    def conclude(self, context: Context, deployment: Deployment, ticket: Ticket, journal: Journal) -> None:
        raise NotImplementedError

    def execute(self, context: Context) -> None:
        self.resume(context)

    def resume(self, context: Context, event: dict[str, Any] | None = None, failures: int = 0) -> None:
        ticket = self.ticket(context)
        deployment = self.deployment(ticket.home)
        self.job_ended = bool(event and event.get("job_ended"))
        if trouble := event and event.get("error"):
            self.log.error("The triggerer could not watch this request: %s", trouble)
        try:
            standing = self.act(context, deployment, ticket)
        except InvalidInput as error:
            self.fail(str(error))
        except Unavailable as error:
            self.log.warning("Google Cloud is not answering (%s). Any job is left alone; trying again.", error)
            self._pause(ticket, failures + 1, wake=True)
        journal = standing.journal
        self.show(context, deployment, journal)
        if standing.finished or (self.until_machine and journal.winner and not journal.stop):
            self.conclude(context, deployment, ticket, journal)
        elif trouble:
            self._pause(ticket, failures + 1, wake=False)
        else:
            self._watch(ticket, standing)

    def _pause(self, ticket: Ticket, failures: int, *, wake: bool) -> NoReturn:
        later = time.time() + backoff_seconds(failures, poll_seconds())
        self._defer(ticket, failures, not_before=later, alarm=later if wake else None)

    def _watch(self, ticket: Ticket, standing: Standing) -> NoReturn:
        sequence = standing.journal.sequence
        if standing.not_before:
            self.say("Waiting a moment, to stay under Vertex AI's limit on creates.")
            self._defer(ticket, 0, not_before=standing.not_before.timestamp(), sequence=sequence)
        if not standing.blocked:
            self.say(_awaited(standing.journal))
            self._defer(ticket, 0, sequence=sequence)
        self.say(f"Waiting for {standing.blocked.by}.")
        waited = time.time() - standing.journal.opened_at.timestamp()
        unseen = min(max(waited / 4, 2 * poll_seconds()), LONGEST_UNSEEN_WAIT_SECONDS)
        alarm = time.time() + (RECHECK_HOLDERS_AFTER_SECONDS if standing.blocked.visible else unseen)
        self._defer(ticket, 0, blocked=standing.blocked.visible, alarm=alarm, sequence=sequence)

    def _defer(self, ticket: Ticket, failures: int, **options: Any) -> NoReturn:
        trigger = RequestTrigger(ticket.model_dump(mode="json"), until_machine=self.until_machine, **options)
        self.defer(trigger=trigger, method_name="resume", kwargs={"failures": failures})


def _awaited(journal: Journal) -> str:
    """The last line of a log that may now be silent for hours."""
    tiers = ", ".join(dict.fromkeys(attempt.tier for attempt in journal.unended))
    if journal.stop or journal.trained:
        return f"Waiting for the jobs on {tiers} to stop."
    if (winner := journal.winner) and not winner.machine_lost_at:
        return f"Waiting for {winner.id} to finish on {winner.tier}."
    return f"Waiting for a machine on {tiers}." if tiers else "Waiting to ask for a machine again."
