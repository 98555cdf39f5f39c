"""Where a request stands after verification, and the pure decisions of those steps."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from trainops.config.project import WorkloadFile
from trainops.config.serving import SECTIONS, AfterVerify, Alias, Step
from trainops.core.journal import Journal
from trainops.core.release.cost import batch_spent
from trainops.core.release.record import Merit, Outcome, Release
from trainops.core.request import Site, digest


def new_release(file: WorkloadFile, as_of: datetime) -> Release:
    first = file.launch_files[0].launch
    settings = (file.workload.after_verify or AfterVerify()).placed(first)
    site = Site("vertex_ai", *settings.place(first))
    batch = settings.batch_prediction
    hourly = batch.priced_as(site.region, batch.replicas).hourly(file.prices) if batch else None
    return Release(settings=settings, site=site, as_of=as_of, max_cost=file.workload.max_cost, batch_hourly_usd=hourly)


def with_release(journal: Journal, file: WorkloadFile, moment: datetime) -> Journal:
    """Pins today's settings, lifts a stop, and lets what failed be tried again."""
    if old := journal.release:
        new = new_release(file, old.as_of)
        today = {name: getattr(new, name) for name in ("settings", "site", "max_cost", "batch_hourly_usd")}
        return journal.but(release=old.but(**today, stop=None, round=old.round + 1))
    if file.workload.after_verify:
        return journal.but(release=new_release(file, min(moment, journal.created_at)))
    return journal


def goal(journal: Journal, step: Step, *, ignoring: Collection[str] = ()) -> str:
    """A digest of all that a step's result depends on. While it stays the same, the step is not done again."""
    assert journal.release and journal.winner and journal.verification
    settings = journal.release.settings

    def dump(name: str, **options: Any) -> str:
        section = getattr(settings, name)
        return section.model_dump_json(exclude_defaults=True, **options) if section else ""

    work = (journal.request.label, journal.winner.id, journal.release.site.project, journal.release.site.region)
    if step == "track":
        return digest(*work, ascii(journal.verification.metrics))
    version = digest(*work, dump("registry"))
    if step == "register":
        return version
    if step == "approve":
        return digest(version, dump("endpoint", include={"endpoint_id", "traffic_percent"}))
    forced = settings.replace_newer and step != "predict" and "replace_newer" not in ignoring
    return digest(version, dump(SECTIONS[step], exclude=set(ignoring)), str(forced))


def effect_goal(journal: Journal, step: Step) -> str:
    """Leaves out the settings that do not change what is made, so that editing them makes nothing again."""
    return goal(journal, step, ignoring=("trial", "keep_idle", "time_limit", "replace_newer"))


def outcome(journal: Journal, step: Step) -> Outcome | None:
    """None while the step is still to be done. What follows a lost comparison or a rejection is declined too."""
    if not (journal.release and journal.verified):
        return None
    release = journal.release
    if step not in release.settings.steps:
        return Outcome(state="declined", message=f"The request has no after_verify.{SECTIONS[step]}.")
    stored = release.outcomes.get(step)
    if stored and stored.goal == goal(journal, step) and (stored.state != "failed" or stored.round == release.round):
        return stored
    for gate in before(release, step):
        if gate in ("promote", "approve") and (earlier := outcome(journal, gate)) and earlier.state == "declined":
            return Outcome(state="declined", message=earlier.message)
    return None


def before(release: Release, step: Step) -> list[Step]:
    """Tracking stands apart: nothing waits for it."""
    steps = release.settings.steps
    return [earlier for earlier in steps[: steps.index(step)] if earlier != "track"]


def unfinished(journal: Journal) -> list[Step]:
    steps = journal.release.settings.steps if journal.release else []
    return [step for step in steps if not (found := outcome(journal, step)) or found.state == "failed"]


def release_receipt(journal: Journal) -> dict[str, Any]:
    """The receipt's `after_verify` field, for a request that has one."""
    if not journal.release:
        return {}
    pending = {"state": "stopped" if journal.release.stop else "pending", "message": journal.release.stop or ""}
    steps: dict[Step, dict[str, Any]] = {
        step: found.model_dump(exclude={"goal", "round"}) if (found := outcome(journal, step)) else pending
        for step in journal.release.settings.steps
    }
    if "predict" in steps:
        steps["predict"] = steps["predict"] | {"estimated_usd": batch_spent(journal)}
    return {"after_verify": steps}


def why_not_better(alias: Alias, ours: Merit, holder: Merit) -> str | None:
    """A tie keeps the holder, unless it is the same request's earlier upload."""
    mine, theirs = ours.metrics[alias.metric], holder.metrics[alias.metric]
    if (mine > theirs if alias.better == "higher" else mine < theirs) or (mine == theirs and ours.key == holder.key):
        return None
    return f"its {alias.metric} is {theirs}, and {mine} is not {alias.better}"


def split_traffic(old: Mapping[str, int], new: str, percent: int, ours: Collection[str]) -> dict[str, int]:
    """The others share the rest as before. Of our own, only the busiest stays, or canaries would pile up nightly."""
    serving = sorted((name for name in old if old[name] and name != new), key=lambda name: (-old[name], name))
    kept = serving[:1] + [name for name in serving[1:] if name not in ours]
    rest = scaled({name: old[name] for name in kept}, 100 - percent)
    return rest | {new: 100 - sum(rest.values())}


def scaled(shares: Mapping[str, int], total: int) -> dict[str, int]:
    """In the same proportions, with what rounding leaves going to the largest, and with no zeros."""
    result = {name: share * total // sum(shares.values()) for name, share in shares.items() if share}
    if result:
        result[max(result, key=shares.__getitem__)] += total - sum(result.values())
    return {name: share for name, share in result.items() if share}
