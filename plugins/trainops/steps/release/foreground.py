"""The steps after verification in one process, for a terminal."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from threading import Event
from typing import TypeVar

from trainops.cloud.protocols import Refused
from trainops.core.journal import Journal, UnreadableJournal
from trainops.core.release.record import Outcome
from trainops.core.release.standing import unfinished
from trainops.steps.deployment import Deployment, poll_seconds
from trainops.steps.foreground import Interrupted, next_pause, patiently
from trainops.steps.release.perform import Answer, Unanswered, perform, wind_up
from trainops.steps.release.releaser import Waiting, marked_keys

T = TypeVar("T")


def run_release(deployment: Deployment, journal: Journal, interrupt: Event, *, approve: bool = False) -> Journal:
    """Without `approve`, an open question ends it there, with nothing stopped. Setting `interrupt` stops it."""
    if not (journal.release and journal.verified):
        return journal
    key, why = journal.key, "The command ended."
    try:
        for step in journal.release.settings.steps:
            answer = Answer(True, "Someone with --approve") if approve and step == "approve" else None
            try:
                result, _ = _see_through(deployment, partial(perform, deployment, key, step, answer), interrupt)
            except Refused as error:
                why = f"Google Cloud refused a call of `{step}`: {error}"
                result = Outcome(state="failed", message=why)
            deployment.say(f"{step}: {result.message}")
            if result.state == "failed" and step != "track":
                break
    except Unanswered as question:
        deployment.say("\n".join([question.subject, *question.lines, "To go on, repeat the command with --approve."]))
        return deployment.load(key)
    except Interrupted:
        why = "Interrupted in the terminal."
    return stop_release(deployment, key, why)


def moment_left_open(
    deployment: Deployment, is_its_own: Callable[[Journal], bool], *, approve: bool
) -> datetime | None:
    """When this command asked for the request that it left in flight, or at the question that `approve` answers.

    Asking for that moment again finds the request on a later day too, and approves no model that nobody has seen.
    """
    moments = []
    for key in marked_keys(deployment):
        with suppress(UnreadableJournal):  # Another request's damage must not hold this one up.
            journal = deployment.load(key)
            if not is_its_own(journal) or not journal.release or journal.release.stop:
                continue
            if journal.release.unended or (approve and "approve" in unfinished(journal)):
                moments.append(journal.release.as_of)
    return max(moments, default=None)


def stop_release(deployment: Deployment, key: str, why: str) -> Journal:
    """Cancels the batch job, takes back an untried deployment, and waits until both are gone."""
    return _see_through(deployment, partial(wind_up, deployment, key, why), Event())


def _see_through(deployment: Deployment, call: Callable[[], T], interrupt: Event) -> T:
    pause, said = 0.0, ""
    while True:
        try:
            return patiently(deployment, call, interrupt)
        except Waiting as waiting:
            awaited = waiting.awaited
        if awaited.why != said:
            deployment.say(f"Waiting for {awaited.why}.")
        watched = awaited.operation or awaited.job or awaited.lock
        pause, said = next_pause(pause, changed=awaited.why != said) if watched else poll_seconds(), awaited.why
        interrupt.wait(pause)
