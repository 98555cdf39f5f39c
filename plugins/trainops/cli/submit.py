"""`trainops submit`: the shell adapter's replacement."""

import os
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainops.cli.common import JsonOption, connect, failing_if, reported_errors, say, show, show_json
from trainops.cli.signals import supervising
from trainops.config.problems import invalid

if TYPE_CHECKING:
    from trainops.config.inputs import Typed
    from trainops.core.journal import Journal
    from trainops.core.request import Request
    from trainops.steps.deployment import Deployment


def submit(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the CustomJob as REST JSON, with no network.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Create one job from environment variables, and return when Vertex AI answers.

    Required: DISPLAY_NAME, RUN_ID, ATTEMPT_ID, EXPERIMENT, IMAGE_URI, SOURCE_REVISION, LAUNCH_CONFIG_PATH and
    LAUNCH_CONFIG_URI. Optional: CONFIG_OVERRIDES_PATH, and RESUME_FROM with TARGET_MAX_STEPS.
    """
    from trainops.config.project import Project
    from trainops.core.asking import ask_as_adapter, naming_variables

    with reported_errors(as_json), naming_variables():
        project = Project()
        request, typed = ask_as_adapter(project, os.environ)
        if dry_run:
            show_json(_job_body(request))
            return
        deployment = connect(project)
        journal = _submit(deployment, request, typed, as_json)
        with failing_if(bool(journal.failure)):
            _show_answer(deployment, journal, as_json)


def _job_body(request: "Request") -> dict[str, Any]:
    from trainops.core.preview import first_attempts
    from trainops.core.providers import job_body
    from trainops.core.request import Checkpoint

    if request.resume_from == "latest":
        message = "only the bucket knows 'latest', and a dry run reads nothing; give the checkpoint's address"
        raise invalid("environment", "RESUME_FROM", message)
    address = None if request.resume_from == "none" else request.resume_from
    [attempt] = first_attempts(request, Checkpoint(uri=address, step=None) if address else None, datetime.now(UTC))
    return job_body(request, attempt)


def _submit(deployment: "Deployment", request: "Request", typed: "Typed", as_json: bool) -> "Journal":
    from trainops.core.request import Owner
    from trainops.steps.foreground import Foreground
    from trainops.steps.validate import Proposal, accept, propose

    def proposal() -> Proposal:
        return propose(deployment, deployment.find(request.key), typed, Owner(kind="detached"), lambda: request)

    # A request that a workload has adopted keeps its supervisor and its rules.
    if (found := proposal().found) and found.request.workload:
        say(f"{found.key} belongs to the workload {found.request.workload}, and is left as it is.")
        return found
    ticket = accept(deployment, proposal)
    with supervising(ticket.key, as_json) as interrupt:
        return Foreground(deployment, ticket, interrupt).submit()


def _show_answer(deployment: "Deployment", journal: "Journal", as_json: bool) -> None:
    from trainops.cli.outcome import in_a_terminal
    from trainops.core.narration import featured_attempt
    from trainops.core.receipt import receipt
    from trainops.steps.cleanup import explain_failure

    attempt = featured_attempt(journal)
    job = attempt.job if attempt else None
    if journal.failure:
        say(f"{explain_failure(deployment, journal)}\n{in_a_terminal(journal)}")
    elif not journal.trained:
        say(f"Follow it with: trainops status {journal.key} --watch")
    if as_json:
        show_json(receipt(journal, deployment.now()) | {"job": job})
    elif job and not journal.failure:
        show(job)
