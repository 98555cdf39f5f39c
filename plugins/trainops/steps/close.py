"""Closes a request that is over. Repeatable, and safe for anyone to do: its owner, a waiter or the reaper."""

import json

from trainops.cloud.protocols import Unavailable
from trainops.core.journal import Journal, UnreadableJournal
from trainops.core.receipt import receipt
from trainops.core.scratch import scratch_is_due
from trainops.steps.alerts import post_due_alerts
from trainops.steps.deployment import Deployment, Outrun
from trainops.steps.gate import Gate
from trainops.steps.index import live_uri, publish
from trainops.steps.scratch import remove_scratch
from trainops.steps.verify import verify


def close(deployment: Deployment, journal: Journal) -> Journal:
    """The live marker goes last, and is never missing from a journal that is open.

    Whoever reopens a journal rewrites the marker first. A closer reads the marker, stores a snapshot, and deletes only
    the generation that it read. So either the closer sees the reopening, or the other is outrun and marks again.
    """
    assert journal.over
    storage, revision = deployment.storage, journal.revision
    marker = None if journal.next_request else storage.get(live_uri(deployment, journal.key))
    while journal.revision == revision and (marker or not journal.closed_at):
        if not journal.verification and (journal := _verify_if_possible(deployment, journal)).revision != revision:
            break
        closed = journal.but(closed_at=journal.closed_at or deployment.now())
        if scratch_is_due(journal):
            Gate(deployment, journal).leave_slot()  # Deleting can take minutes, and needs no GPU.
            remove_scratch(deployment, journal)
        try:
            journal = deployment.save(journal, closed.but(scratch_removed=journal.scratch_removed or journal.verified))
            break
        except Outrun:
            journal = deployment.load(journal.key, journal)
    if journal.revision != revision:
        return journal
    journal = _publish(deployment, journal)
    post_due_alerts(deployment, journal)  # While the reaper can still find the request.
    if marker and journal.closed_at and not journal.next_request:
        storage.delete(marker.uri, if_generation=marker.generation)
    return journal


def _verify_if_possible(deployment: Deployment, journal: Journal) -> Journal:
    """Work that cannot be checked closes unverified. Left open, it would hold its lock and slot for ever."""
    try:
        return verify(deployment, journal)
    except (Unavailable, UnreadableJournal):
        raise
    except Exception as error:
        deployment.say(f"Its artifacts could not be verified, and are kept: {error}")
        return journal


def _publish(deployment: Deployment, journal: Journal) -> Journal:
    """Repeats until the journal stands still, since a slow closer may have overwritten a newer word in the indexes."""
    storage, uri, revision = deployment.storage, deployment.receipt_uri(journal.key), journal.revision
    while True:
        # Read before the journal, so that an older receipt never replaces a newer one.
        stored = storage.get(uri)
        journal = deployment.load(journal.key, journal)
        if journal.revision != revision and not journal.closed_at:
            return journal
        document = json.dumps(receipt(journal, deployment.now()), indent=2).encode()
        written = storage.write(uri, document, if_generation=stored.generation if stored else 0)
        if written or storage.read(uri) == document:
            publish(deployment, journal)
            Gate(deployment, journal).leave()
            if deployment.load(journal.key, journal) is journal:
                return journal
