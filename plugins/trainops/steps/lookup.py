"""Finds the requests that a person means, and how they really stand. Changes nothing."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice

from trainops.cloud.protocols import CloudError
from trainops.config.problems import InvalidInput, Problem, invalid, quoted
from trainops.config.values import check_identifier
from trainops.core.decide import decide
from trainops.core.decisions import Write
from trainops.core.journal import Journal
from trainops.core.observation import Seen
from trainops.core.request import Site, request_label
from trainops.steps.deployment import Deployment
from trainops.steps.finished import look
from trainops.steps.index import history, live_requests, run_line
from trainops.steps.observe import Fleet


@dataclass(frozen=True)
class Target:
    """A workload's or a run's name, RUN/ATTEMPT, or a whole key."""

    text: str

    def __post_init__(self) -> None:
        try:
            if self.text.count("/") <= 2 and all(check_identifier(part) == part for part in self.text.split("/")):
                return
        except ValueError:
            pass
        raise invalid(
            "", "", f"{quoted(self.text)} is not a workload, a run id or a request's key (RUN/ATTEMPT/TARGET)"
        )

    @property
    def is_name(self) -> bool:
        return "/" not in self.text

    def covers(self, key: str) -> bool:
        return f"{key}/".startswith(f"{self.text}/")

    def live_keys(self, deployment: Deployment) -> list[str]:
        return [live.key for live in live_requests(deployment) if live.workload == self.text or self.covers(live.key)]

    def not_found(self, deployment: Deployment) -> InvalidInput:
        where = f"in the deployment {deployment.home.deployment}"
        return invalid("", "", f"No request of {quoted(self.text)} was found {where}; `trainops status` lists them.")


def one_request(deployment: Deployment, target: Target) -> Journal:
    """The journal of `one_key`."""
    if journal := deployment.find(key := one_key(deployment, target)):
        return journal
    if key in target.live_keys(deployment):
        return deployment.load(key)  # Says that it is lost, and what to do.
    raise target.not_found(deployment)


def one_key(deployment: Deployment, target: Target, sites: Callable[[], Iterable[Site]] = tuple) -> str:
    """The target's only live request or, if none is live, its newest. Never guesses among several.

    With `sites`, a request also counts as live if the bucket has forgotten it and it has a job at one of them.
    """
    keys = [target.text] if target.text.count("/") == 2 else target.live_keys(deployment)
    keys = keys or sorted(filter(target.covers, _keys_of_unmarked_jobs(deployment, sites())))
    if len(keys) > 1:
        why = Problem("", "", f"{target.text} has {len(keys)} live requests; name one of them:")
        raise InvalidInput(why, *(Problem("", "", f"  {key}") for key in keys))
    if keys := keys or _newest_closed(deployment, target):
        return keys[0]
    raise target.not_found(deployment)


def _keys_of_unmarked_jobs(deployment: Deployment, sites: Iterable[Site]) -> set[str]:
    marked = cache(lambda: {request_label(deployment.home, live.key) for live in live_requests(deployment)})
    keys = set()
    for site in sites:
        with suppress(CloudError):
            unmarked = (
                jobs for label, jobs in Fleet.list(deployment, site).by_request.items() if label not in marked()
            )
            keys |= {deployment.cloud.backend(site).observe(jobs[0].name).request_key for jobs in unmarked}
    return keys


def _newest_closed(deployment: Deployment, target: Target) -> list[str]:
    if target.is_name:
        listings = (history(deployment, target.text, page_size=1), run_line(deployment, target.text, page_size=1))
        newest = [summary for listing in listings for summary in islice(listing, 1)]
        if newest:
            return [max(newest, key=lambda summary: summary.created_at).key]
    # A request that never had its turn is not in its run's line.
    top = f"{deployment.root}/requests/"
    receipts = deployment.storage.list(f"{top}{target.text}/", glob="receipt.json")
    last = max(receipts, key=lambda stored: stored.updated, default=None)
    return [last.uri.removeprefix(top).rpartition("/")[0]] if last else []


def as_it_stands(
    deployment: Deployment, journal: Journal, fleet: Callable[[Site], Fleet] | None = None
) -> tuple[Journal, Seen]:
    """The journal as its supervisor would bring it up to date, for a job may have none."""
    if not journal.unended:
        return journal, Seen()
    seen = look(deployment, journal, fleet)
    while True:
        match decide(journal, seen, deployment.now()):
            # A stop that nobody has made must not be shown as under way.
            case Write(changed) if changed.stop == journal.stop or not changed.unended:
                journal = changed
            case _:
                return journal, seen
