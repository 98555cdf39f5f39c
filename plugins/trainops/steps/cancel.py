"""What `trainops cancel` does, whatever state the request's journal is in."""

from collections.abc import Collection
from contextlib import suppress
from threading import Event

from trainops.cloud.protocols import CloudError
from trainops.core.console import job_id
from trainops.core.journal import Journal
from trainops.core.observation import ALIVE
from trainops.core.request import Site
from trainops.steps.admission import free_abandoned
from trainops.steps.deployment import Deployment, Ticket
from trainops.steps.foreground import Foreground, next_pause, patiently
from trainops.steps.gate import held_objects, holder_of
from trainops.steps.lost import cancel_by_label, free_by_key, set_aside
from trainops.steps.release.abandon import abandon_release
from trainops.steps.repair import rebuild_gate
from trainops.steps.supervisor import Standing, Supervisor


def cancel_request(deployment: Deployment, found: Journal, why: str) -> Journal:
    """Stops the request's jobs, also those that its journal has lost, and frees what it holds."""
    supervisor, standing = Supervisor(deployment, may_create=False), Standing(found, finished=True)
    # A job that has ended unwatched keeps its own reason. If that cannot be read, the stop still counts.
    with suppress(CloudError):
        sites = {tier.site for tier in found.request.tiers} | {attempt.site for attempt in found.attempts}
        standing = supervisor.advance(found, sites)
        if found.stop:
            supervisor.say_what_is_awaited(found, standing.journal)
    journal = standing.journal
    if found.next_request or not found.closed_at or not standing.finished or journal.attempts != found.attempts:
        ticket = Ticket(key=found.key, revision=found.revision + bool(found.next_request), home=deployment.home)
        journal = Foreground(deployment, ticket).stop(why)
    rebuild_gate(deployment)
    own = [stored for stored in held_objects(deployment) if (holder := holder_of(stored)) and holder.key == found.key]
    free_abandoned(deployment, own, supervisor.settle)
    return journal


def cancel_without_a_journal(deployment: Deployment, key: str, sites: Collection[Site]) -> list[str]:
    """Stops the jobs by their label, frees the lock and slot, and sets a damaged journal aside.

    Returns a line for each thing that it did, and so none if there is no trace of the request.
    """
    stopped: dict[str, None] = {}
    pause = 0.0
    while True:
        jobs, refused = patiently(deployment, lambda: cancel_by_label(deployment, key, sites), Event())
        for name in (job.name for _, job in jobs if job.name not in stopped):
            stopped[name] = None
            deployment.say(f"Cancelling job {job_id(name)}.")
        if not any(job.phase in ALIVE for _, job in jobs):
            break
        Event().wait(pause := next_pause(pause, changed=not pause))
    for line in refused:
        deployment.say(line)
    done = [f"Cancelled job {job_id(name)}." for name in stopped] + abandon_release(deployment, key, sites)
    if free_by_key(deployment, key):
        done.append("Freed its run's lock and any GPU slot.")
    if aside := set_aside(deployment, key):
        done.append(f"Moved its damaged journal to {aside}, so that the request can be sent again.")
    return done
