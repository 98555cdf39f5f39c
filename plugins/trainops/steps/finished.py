"""Tells finished work from a trainer that exits 0 without having done it, as many do when they are told to stop."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from trainops.core.journal import Attempt, Journal
from trainops.core.objects import StoredObject
from trainops.core.observation import JobStatus, Phase, Seen
from trainops.core.reasons import Reason
from trainops.core.request import Request, Site
from trainops.core.verification import Inspection, Missing, OutOfBounds, reaches_the_target
from trainops.steps.deployment import Deployment
from trainops.steps.last_checkpoint import inherited
from trainops.steps.observe import Fleet, observe
from trainops.steps.resume import checkpoints_of
from trainops.steps.small_files import read_listed

STOPPED_SHORT = "The trainer stopped with status 0 before its target, as it does when told to stop."
NO_RESULT = "Resumed at its target, the trainer left no whole result, so the last steps are trained again."


def look(
    deployment: Deployment, journal: Journal, fleet: Callable[[Site], Fleet] | None = None, also: Iterable[Site] = ()
) -> Seen:
    """As `observe`, but a job that is reported as a success counts as one only if it did its work.

    Otherwise it would take the win from a healthy rival, or end a request that could have gone on.
    """
    seen = observe(deployment, journal, fleet, also)
    if not (journal.request.image_uri and journal.request.rules):
        return seen
    # An intent whose create gave no answer knows its job only by the label.
    attempts = {attempt.job or attempt.label: attempt for attempt in journal.unended}

    def judged(job: JobStatus) -> JobStatus:
        attempt = attempts.get(job.name) or attempts.get(job.attempt_label)
        if job.phase is not Phase.SUCCEEDED or not attempt:
            return job
        ran = replace(job, wrote_output=True)
        if attempt.cancel:
            return replace(ran, phase=Phase.CANCELLED) if _cut_short(deployment, journal, attempt) else job
        if journal.resumed_at_target(attempt):
            whole = _inspect_with_inherited(deployment, journal, attempt).faults <= {OutOfBounds}
            return job if whole else replace(ran, phase=Phase.FAILED, reason=Reason.TRAINER_FAILED, message=NO_RESULT)
        if _was_preempted(deployment, journal, attempt):
            return replace(ran, phase=Phase.FAILED, message=STOPPED_SHORT)
        return job

    return replace(seen, jobs=tuple(map(judged, seen.jobs)))


def _cut_short(deployment: Deployment, journal: Journal, attempt: Attempt) -> bool:
    """Of a job that we cancelled. Not even `may_stop_early` excuses a stop that we asked for."""
    request = journal.request
    assert request.rules
    by_checkpoint = request.trainer.checkpoints and request.target_steps and not request.rules.shows_the_target
    had_steps_left = by_checkpoint and not journal.resumed_at_target(attempt)
    if had_steps_left and not reaches_the_target(request, checkpoints_of(deployment, request, attempt)):
        return True
    return bool(_inspect_with_inherited(deployment, journal, attempt).faults)


def _was_preempted(deployment: Deployment, journal: Journal, attempt: Attempt) -> bool:
    """Whether a job on a tier that can be preempted stopped short of its target.

    A wrong rule or checkpoint pattern looks the same. So a job that saved nothing counts only if its files are missing
    too, and not twice in a row: verification then reports it, and corrected rules can still accept the work.
    """
    request = journal.request
    assert request.rules
    if not request.tier(attempt.tier).launch.preemptible:
        return False
    found = checkpoints_of(deployment, request, attempt)
    if not request.target_steps or reaches_the_target(request, found):
        return False
    inspection = _inspect_with_inherited(deployment, journal, attempt)
    if not inspection.stopped_short(found):
        return False
    if any(whole for _, whole in found) and not (request.rules.may_stop_early and found[0][1]):
        return True
    before = (each for each in journal.current if each.end and each.end.message == STOPPED_SHORT)
    return Missing in inspection.faults and not any(each.resume == attempt.resume for each in before)


def _inspect_with_inherited(deployment: Deployment, journal: Journal, attempt: Attempt) -> Inspection:
    """Judges the output as `verify` will, once it has copied in any last checkpoint."""
    to_copy = inherited(deployment, journal, attempt)
    own = {stored.uri: stored for stored in deployment.storage.list(f"{attempt.output_uri}/")}
    return inspect_objects(deployment, journal.request, attempt, own | to_copy.contents | to_copy.markers)


def inspect_objects(
    deployment: Deployment, request: Request, attempt: Attempt, objects: Mapping[str, StoredObject]
) -> Inspection:
    """Applies the request's rules as if the attempt's folder held only these objects, at these addresses."""
    assert request.rules

    def read(path: str) -> bytes:
        return read_listed(deployment.storage, objects.get(f"{attempt.output_uri}/{path}"), path)

    inspection = Inspection(request, attempt, read)
    inspection.run(request.rules, (replace(stored, uri=uri) for uri, stored in objects.items()), deployment.now())
    return inspection
