"""What a backfill would do to each of its dates, if every job succeeds."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import islice

from trainops.config.problems import InvalidInput, invalid
from trainops.config.schedule import EARLIEST_DATE, Schedule
from trainops.core.asking import Asked
from trainops.core.backfill_command import Reprocess
from trainops.core.journal import DamagedJournal
from trainops.core.occasion import identify
from trainops.core.plan import Plan
from trainops.steps.deployment import Deployment
from trainops.steps.index import history, live_requests
from trainops.steps.plan import plan_offline, plan_request
from trainops.steps.snapshot import Snapshot

MAX_DATES = 5000
CALLS_AT_ONCE = 8


@dataclass(frozen=True)
class PlannedDate:
    night: str
    logical_date: datetime
    plan: Plan


def dates_to_backfill(schedule: Schedule, first: date, last: date, now: datetime) -> list[datetime]:
    """Airflow leaves out the starts that are still to come."""
    if first > last:
        raise invalid("", "--from-date", f"{first} is after --to-date ({last})")
    if first < EARLIEST_DATE:
        raise invalid("", "--from-date", f"{first} is before {EARLIEST_DATE}")
    until = min(last, now.date() + timedelta(days=1))
    if next(islice(schedule.ticks(first, until), MAX_DATES, None), None):
        raise invalid("", "--to-date", f"the range holds more than {MAX_DATES:,} starts; plan it in parts")
    if moments := [moment for moment in schedule.logical_dates(first, until) if moment < now]:
        return moments
    raise invalid("", "--from-date", f"{schedule.cron!r} has no start from {first} to {last} that is in the past")


def plan_backfill(
    deployment: Deployment | None, asked: Asked, moments: list[datetime], reprocess: Reprocess
) -> list[PlannedDate]:
    """`asked` may be for any one date. With no deployment, nothing is looked up."""
    dates = [_on(asked, moment) for moment in moments]
    if deployment:
        plans = _look_up(_snapshot(deployment, dates), dates, reprocess)
    else:
        plans = [plan_offline(each) for each in dates]
    return [
        PlannedDate(each.identity.night or "", each.occasion.moment, plan)
        for each, plan in zip(dates, plans, strict=True)
    ]


def _on(asked: Asked, moment: datetime) -> Asked:
    occasion = replace(asked.occasion, moment=moment)
    return replace(asked, occasion=occasion, identity=identify(asked.file, asked.typed.inputs, occasion))


def _snapshot(deployment: Deployment, dates: list[Asked]) -> Deployment:
    runs = os.path.commonprefix([f"{each.identity.run_id}/" for each in dates])
    keys = os.path.commonprefix([each.identity.key for each in dates])
    prefixes = (f"{deployment.root}/{folder}" for folder in ("live/", f"runs/{runs}", f"requests/{keys}"))
    return replace(deployment, cloud=Snapshot(deployment.cloud, prefixes))


def _look_up(deployment: Deployment, dates: list[Asked], reprocess: Reprocess) -> list[Plan]:
    skipped = _skipped_by_airflow(deployment, dates, reprocess)

    def plan(asked: Asked, *, night_before_trains: bool = False) -> Plan:
        if why := skipped.get(asked.identity.night):
            return Plan("nothing", why)
        try:
            return plan_request(deployment, asked, night_before_trains=night_before_trains)
        except (InvalidInput, DamagedJournal) as error:
            return Plan("fail", str(error))

    plans = [plan(dates[0])]  # Alone, so that what all dates share is read once.
    with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
        if not dates[0].file.workload.continuing:
            return [*plans, *pool.map(plan, dates[1:])]
        # Reads the journals side by side, so that the walk below finds them in the snapshot.
        list(
            pool.map(
                deployment.find_readable, (each.identity.key for each in dates if each.identity.night not in skipped)
            )
        )
    for asked in dates[1:]:
        before = plans[-1]
        if before.out_of_order and asked.identity.night not in skipped:
            plans.append(Plan("fail", "the night before cannot start", out_of_order=True))
        else:
            plans.append(plan(asked, night_before_trains=before.starts_jobs))
    return plans


def _skipped_by_airflow(deployment: Deployment, dates: list[Asked], reprocess: Reprocess) -> dict[str | None, str]:
    """By night. A DAG run's state is taken from the request that it closed last."""
    dag_id, nights = dates[0].file.name, {each.identity.night for each in dates}
    closed = () if reprocess == "completed" else history(deployment, dag_id)
    newest_last = sorted(closed, key=lambda summary: summary.closed_at or summary.created_at)
    last = {each.night: each for each in newest_last if each.dag_id == dag_id and each.night in nights}
    kept = [each for each in last.values() if each.state == "verified" or reprocess == "none"]
    if reprocess == "failed" and dates[0].file.workload.after_verify:
        # A run is red too if it ended with a later step undone.
        with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
            journals = pool.map(deployment.find_readable, [each.key for each in kept])
            red = {journal.key for journal in journals if journal and journal.release and journal.release.stop}
        kept = [each for each in kept if each.key not in red]
    skipped = {each.night: f"{each.state}, and Airflow skips it" for each in kept}
    in_flight = (live.night for live in live_requests(deployment) if live.owner.dag_id == dag_id)
    return skipped | dict.fromkeys(in_flight, "in flight, and Airflow skips it")
