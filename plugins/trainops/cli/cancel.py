"""`trainops cancel`."""

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainops.cli.common import (
    TARGET_ARGUMENT,
    JsonOption,
    connect,
    parse_target,
    printable,
    reported_errors,
    say,
    show,
    show_json,
)
from trainops.cli.signals import supervising
from trainops.config.problems import invalid

if TYPE_CHECKING:
    from trainops.config.project import Project
    from trainops.core.journal import Journal
    from trainops.core.request import Site
    from trainops.steps.deployment import Deployment
    from trainops.steps.lookup import Target


def cancel(
    target: Annotated[str, TARGET_ARGUMENT],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the journal and the receipt.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Stop a request, and wait until its jobs have stopped."""
    from trainops.cli.outcome import begun_again
    from trainops.cloud.protocols import CloudError
    from trainops.config.project import Project
    from trainops.core.reasons import Reason
    from trainops.core.receipt import receipt
    from trainops.core.release.standing import unfinished
    from trainops.steps.cancel import cancel_request
    from trainops.steps.lookup import one_key
    from trainops.steps.pace import recent_sites
    from trainops.steps.sites import configured_sites

    with reported_errors(as_json):
        wanted, project = parse_target(target), Project()
        deployment = connect(project)
        sites = cache(lambda: configured_sites(project) | recent_sites(deployment))
        try:
            found = deployment.find_readable(key := one_key(deployment, wanted, sites))
        except CloudError:
            say("Nothing was cancelled. Repeat the command, or cancel the job in the console.")
            raise
        if not found:
            _cancel_lost(deployment, wanted, key, sites(), as_json)
            return
        _refuse_another_files_request(project, Path(target.strip()), found)
        why = f"Stopped with `trainops cancel`. {printable(reason)[:1000]}".strip()
        was_open = bool(found.next_request or not found.closed_at)
        with supervising(found.key, as_json, cancelling=True):
            say(f"Reading the jobs of {found.key}.")
            journal = cancel_request(deployment, found, why)
        releasing = bool(journal.release and (journal.release.unended or (journal.verified and unfinished(journal))))
        if journal.release:
            from trainops.steps.release.foreground import stop_release

            with supervising(found.key, as_json, cancelling=True):
                journal = stop_release(deployment, found.key, why)
    failure = journal.failure
    cancelled = was_open and bool(found.next_request or (failure and failure.reason is Reason.CANCELLED))
    cancelled = cancelled or releasing or len(journal.attempts) > len(found.attempts)
    if as_json:
        show_json(receipt(journal, deployment.now()) | {"cancelled": cancelled})
    elif not journal.over:
        show(begun_again(journal))
    elif cancelled:
        show(f"{journal.key} is cancelled, and none of its jobs is alive.")
    else:
        show(f"{journal.key} had already ended ({journal.state}), so there was nothing to cancel.")


def _refuse_another_files_request(project: "Project", path: Path, found: "Journal") -> None:
    """A file is looked up by its name, which a file in another folder may share."""
    from trainops.config.project import YAML_SUFFIXES

    pinned = found.request.workload_file
    named_a_file = path.suffix.lower() in YAML_SUFFIXES and os.path.isfile(path)
    if pinned and named_a_file and os.path.relpath(path, project.folder) != pinned.path:
        raise invalid(str(path), "", f"{found.key} came from another file, {pinned.path}; give its key to cancel it")


def _cancel_lost(deployment: "Deployment", wanted: "Target", key: str, sites: "set[Site]", as_json: bool) -> None:
    from trainops.steps.cancel import cancel_without_a_journal

    with supervising(key, as_json, cancelling=True):
        done = cancel_without_a_journal(deployment, key, sites)
    if not done:
        raise wanted.not_found(deployment)
    if as_json:
        show_json({"key": key, "outcome": "unreadable", "cancelled": True, "actions": done})
    else:
        show("\n".join([f"The journal of {key} is lost, so its jobs were found by their label. None is alive.", *done]))
