"""Deletes a verified request's scratch."""

import json
from collections.abc import Iterator
from functools import cache, partial

from trainops.cloud.protocols import Refused
from trainops.core.journal import Journal
from trainops.core.objects import StoredObject, fixed_prefix
from trainops.core.scratch import scratch_test
from trainops.core.verification import Unusable, manifest_entries
from trainops.steps.deployment import Deployment
from trainops.steps.small_files import read_small


def remove_scratch(deployment: Deployment, journal: Journal) -> None:
    try:
        removed = deployment.storage.delete_all(_scratch(deployment, journal))
    except (Refused, Unusable, ValueError) as error:
        # Neither a held object nor a manifest that has changed may keep the run's lock for ever.
        deployment.say(f"Some scratch objects were not removed: {error}")
        return
    if removed:
        deployment.say(f"Removed {removed:,} scratch object{'s' if removed > 1 else ''}.")


def _scratch(deployment: Deployment, journal: Journal) -> Iterator[StoredObject]:
    is_scratch, in_manifest = scratch_test(journal), cache(partial(_in_manifest, deployment, journal))
    prefixes = {fixed_prefix(template) for template in journal.request.scratch}
    widest = sorted(own for own in prefixes if not any(own.startswith(other) for other in prefixes - {own}))
    for attempt in journal.current:
        for prefix in widest if attempt.started_at and not attempt.unrecorded else ():
            for stored in deployment.storage.list(f"{attempt.output_uri}/{prefix}"):
                path = stored.uri[len(attempt.output_uri) + 1 :]
                if is_scratch(attempt.output_uri, path) and path not in in_manifest():
                    yield stored


def _in_manifest(deployment: Deployment, journal: Journal) -> set[str]:
    rule, winner = journal.request.rules and journal.request.rules.manifest, journal.winner
    if not (rule and winner):
        return set()
    document = json.loads(read_small(deployment.storage, f"{winner.output_uri}/{rule.file}", rule.file))
    return {path for path, _ in manifest_entries(rule, document)}
