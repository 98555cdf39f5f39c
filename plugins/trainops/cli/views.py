"""What `trainops status` shows, as text and as data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

from trainops.cli.common import table
from trainops.cli.outcome import in_a_terminal
from trainops.cloud.protocols import CloudError
from trainops.config.project import Project
from trainops.config.values import format_duration
from trainops.core.console import job_id
from trainops.core.journal import Attempt, Journal
from trainops.core.links import console_links
from trainops.core.narration import featured_attempt, said
from trainops.core.observation import Seen
from trainops.core.reasons import WORDS, advice
from trainops.core.receipt import Summary, receipt, summarize
from trainops.core.request import Site
from trainops.steps.deployment import Deployment
from trainops.steps.index import run_line
from trainops.steps.lookup import Target, as_it_stands, one_request
from trainops.steps.observe import Fleet
from trainops.steps.overview import current_step, recent


@dataclass(frozen=True)
class View:
    text: str
    data: dict[str, Any]
    gist: object
    """Changes when something has happened, and not merely because time has passed."""
    final: bool = False


def list_view(project: Project, deployment: Deployment, target: Target | None, limit: int) -> View:
    """A continuing workload and its run share a name, so a name may give both tables."""
    name, fleet = target.text if target else None, cache(lambda site: Fleet.list(deployment, site))
    requests = recent(deployment, workload=name, limit=limit, steps=True)
    line = list(run_line(deployment, name, page_size=1000))[::-1] if name else []
    if target:
        listed = {summary.key for summary in requests}
        keys = [key for key in target.live_keys(deployment)[:limit] if key not in listed]
        unlisted = [journal for journal in map(deployment.find_readable, keys) if journal]
        if not (requests or line or unlisted or project.locate("workloads", target.text).exists()):
            unlisted = [one_request(deployment, target)]
        requests = [*(_summary(deployment, journal) for journal in unlisted), *requests]
    requests = [_refreshed(deployment, summary, fleet) for summary in requests]
    tables = [_requests_table(requests)] if requests else []
    if line:
        tables.append(f"The checkpoints of the run {name}, oldest first:\n{_line_table(deployment, line)}")
    return View(
        "\n\n".join(tables) or "No requests yet.",
        {"requests": list(map(_as_data, requests)), "line": list(map(_as_data, line))},
        [(each.key, each.state, each.attempts, each.step) for each in (*requests, *line)],
    )


def _summary(deployment: Deployment, journal: Journal) -> Summary:
    summary = summarize(journal, deployment.now())
    return summary.but(step=summary.step or current_step(deployment, journal))


def _refreshed(deployment: Deployment, summary: Summary, fleet: Callable[[Site], Fleet]) -> Summary:
    """Airflow keeps its journals up to date. A job from a terminal may have nobody to do that."""
    if summary.dag_id or summary.closed_at or summary.state == "unreadable":
        return summary
    return _summary(deployment, _standing(deployment, deployment.load(summary.key), fleet)[0])


def _standing(
    deployment: Deployment, journal: Journal, fleet: Callable[[Site], Fleet] | None = None
) -> tuple[Journal, Seen]:
    try:
        return as_it_stands(deployment, journal, fleet)
    except CloudError as error:
        deployment.say(f"The jobs of {journal.key} could not be read, so this is only what its journal says: {error}")
        return journal, Seen()


def _as_data(summary: Summary) -> dict[str, Any]:
    return summary.model_dump(mode="json") | {"estimated_usd": summary.estimated_usd}


def _state(summary: Summary) -> str:
    return summary.state.replace("_", " ") + (f": {WORDS[summary.reason]}" if summary.reason else "")


def _steps(summary: Summary) -> str:
    return "/".join("-" if steps is None else str(steps) for steps in (summary.step, summary.target_steps))


def _cost(summary: Summary) -> str | None:
    """Time on a machine that came to nothing had no price."""
    return None if summary.trained_seconds and not summary.estimated_usd else f"${summary.estimated_usd:.2f}"


def _requests_table(requests: list[Summary]) -> str:
    rows = (
        (
            each.key,
            each.workload,
            f"{each.created_at:%Y-%m-%d %H:%M}",
            each.tier,
            format_duration(timedelta(seconds=each.waited_seconds)),
            _steps(each),
            _cost(each),
            _state(each),
        )
        for each in requests
    )
    return table(("REQUEST", "WORKLOAD", "BEGAN (UTC)", "TIER", "WAITED", "STEP", "EST. COST", "STATE"), rows)


def _line_table(deployment: Deployment, line: list[Summary]) -> str:
    def short(uri: str | None) -> str | None:
        return uri and uri.removeprefix(f"{deployment.home.storage}/")

    rows = ((s.key, _state(s), s.tier, s.step, short(s.checkpoint_uri), short(s.parent_uri) or "fresh") for s in line)
    headers = ("REQUEST", "STATE", "TIER", "STEP", "CHECKPOINT", "PARENT")
    return f"{table(headers, rows)}\nPaths are under {deployment.home.storage}/."


def request_view(deployment: Deployment, target: Target) -> View:
    journal, seen = _standing(deployment, one_request(deployment, target))
    summary, facts = _summary(deployment, journal), receipt(journal, deployment.now())
    states = {attempt.id: job.state for attempt in journal.attempts if (job := seen.job(attempt.job))}
    to_do = _what_to_do(journal)
    facts |= {"step": summary.step, "job_states": states, "what_to_do": to_do}
    text = "\n".join(_request_lines(journal, summary, states, to_do))
    nobody_will_close = journal.over and journal.owner.kind == "detached"
    return View(
        text,
        facts,
        (summary.state, summary.step, summary.attempts, states),
        bool(journal.closed_at) or nobody_will_close,
    )


def _request_lines(journal: Journal, summary: Summary, states: dict[str, str], to_do: str | None) -> Iterator[str]:
    owner, attempt = journal.owner, featured_attempt(journal)
    owners = {"airflow": f"the DAG {owner.dag_id}, run {owner.run_id}", "terminal": "`trainops run`"}
    facts = {
        "Request": journal.key,
        "State": _state(summary),
        "Workload": summary.workload,
        "Supervised by": owners.get(owner.kind, "nobody (`trainops submit`)"),
        "Step": _steps(summary),
        "Resumed from": summary.parent_uri,
        "Checkpoint": summary.checkpoint_uri,
        "Image": journal.request.image_uri,
        "Commit": journal.request.source_revision,
        "Pipeline": journal.request.pipeline and journal.request.pipeline.source,
        "Estimated cost": _cost(summary),
    }
    links = {name.capitalize(): url for name, url in console_links(attempt).items()} if attempt else {}
    yield from (f"{name + ':':<16}{value}" for name, value in (facts | links).items() if value)
    if journal.attempts:
        rows = (_attempt_row(attempt, states) for attempt in journal.attempts)
        yield "\n" + table(("ATTEMPT", "TIER", "JOB", "ASKED (UTC)", "OUTCOME"), rows)
    if journal.failure and journal.failure.message:
        yield f"\n{journal.failure.message.strip()}"
    if to_do:
        yield f"\nWhat to do: {to_do}"


def _attempt_row(attempt: Attempt, states: dict[str, str]) -> tuple[object, ...]:
    outcome = said(attempt.end) if attempt.end else "running" if attempt.started_at else "waiting"
    if not attempt.end and attempt.id in states:
        outcome += f" ({states[attempt.id]})"
    if attempt.repeats:
        outcome += f", and {attempt.repeats:,} more like it"
    job = attempt.job and job_id(attempt.job)
    return attempt.id, attempt.tier, job, f"{attempt.intended_at:%m-%d %H:%M:%S}", outcome


def _what_to_do(journal: Journal) -> str | None:
    if journal.state == "stopping":
        return f"Its jobs are being stopped. To see that through: trainops cancel {journal.key}"
    if journal.next_request:
        return f"Nothing: revision {journal.revision + 1} is about to begin."
    if journal.failure:
        again = "" if journal.owner.kind == "airflow" else f" {in_a_terminal(journal)}"
        return advice(journal.failure.reason, journal.request) + again
    if journal.trained and not journal.request.rules:
        ids = f"--set run_id={journal.request.run_id} --set attempt_id={journal.request.attempt_id}"
        resume = "" if journal.key.endswith("/auto") else ", and the same resume_from and target_max_steps"
        return f"Nothing has checked its artifacts. To do that: `trainops run WORKLOAD {ids}`{resume}."
    return None
