"""verify: holds the winning attempt's output to the workload's rules."""

from typing import cast

from trainops.cloud.backends import Reporting
from trainops.core.journal import Attempt, Check, Journal
from trainops.core.results import Results
from trainops.core.verification import Damaged, Inspection, last_checkpoint_faults
from trainops.steps.deployment import Deployment
from trainops.steps.index import mark_live
from trainops.steps.last_checkpoint import copy_last_checkpoint
from trainops.steps.resume import checkpoints_of
from trainops.steps.small_files import read_small


def verify(deployment: Deployment, journal: Journal) -> Journal:
    """Always reads the objects again. A request with no rules, or no finished work, is left as it is."""
    request, winner, storage = journal.request, journal.winner, deployment.storage
    if not (winner and journal.trained and request.rules):
        return journal

    def read(path: str) -> bytes:
        return read_small(storage, f"{winner.output_uri}/{path}", path)

    def holds_bytes(uri: str) -> bool:
        stored = storage.get(uri)
        return bool(stored and stored.size) or any(each.size for each in storage.list(f"{uri.rstrip('/')}/"))

    copy_last_checkpoint(deployment, journal, winner)
    inspection = Inspection(request, winner, read, _results(deployment, journal, winner), holds_bytes)
    result = inspection.run(request.rules, storage.list(f"{winner.output_uri}/"), deployment.now())
    found = checkpoints_of(deployment, request, winner)
    if journal.resumed_at_target(winner):
        # Hugging Face's Trainer takes one step even when it has none left. The result is the checkpoint at the target.
        found = [(each, whole) for each, whole in found if (each.step or 0) <= (request.target_steps or 0)] or found
    if result.passed and request.trainer.checkpoints and not request.evaluation:
        faults = tuple(last_checkpoint_faults(request, winner.output_uri, found))
        result = result.but(checks=result.checks + faults, checkpoint=found[0][0] if found and not faults else None)
    # Work that is unfinished is not wrong, so the next try goes on from its complete checkpoints.
    rejected = not result.passed and (Damaged in inspection.faults or not inspection.stopped_short(found))
    if inspection.faults and not rejected and (last := next((each for each, whole in found if whole), None)):
        detail = f"is the newest complete checkpoint, short of step {request.target_steps}; clearing the run resumes it"
        result = result.but(
            checks=(*result.checks, Check(rule="checkpoint", uri=last.uri, passed=False, detail=detail))
        )

    def record(current: Journal) -> Journal:
        if current.revision != journal.revision or current.request != request:
            return current
        if current.closed_at:
            mark_live(deployment, current)  # Before reopening, as `close` expects.
        attempt = next(attempt for attempt in current.attempts if attempt.id == winner.id)
        judged = current.with_attempt(attempt.but(verified=result.passed, rejected=rejected))
        if not result.passed:
            return judged.but(verification=result, closed_at=None)
        # Passing corrected rules makes the revision that validate prepared needless.
        return judged.but(verification=result, closed_at=None, next_request=None)

    for check in result.checks:
        deployment.say(describe(check))
    recorded = deployment.update(journal, record)
    corrected = recorded.revision == journal.revision and recorded.request != request
    return verify(deployment, recorded) if corrected else recorded


def _results(deployment: Deployment, journal: Journal, winner: Attempt) -> Results | None:
    """Those read before stand in once the job's record has been deleted."""
    if not journal.request.tier(winner.tier).launch.reports_results:
        return None
    results = cast(Reporting, deployment.cloud.backend(winner.site)).results(journal.request, winner)
    return results or (journal.verification.results if journal.verification else None)


def describe(check: Check) -> str:
    return f"{'ok' if check.passed else 'FAILED'}: {check.uri}: {check.detail}"
