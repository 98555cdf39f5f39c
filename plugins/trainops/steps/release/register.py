"""register and promote: a version in Model Registry, and the alias that it must earn."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from trainops.core.console import console_page
from trainops.core.job_body import REQUEST_LABEL
from trainops.core.release.bodies import EFFECT_LABEL, model
from trainops.core.release.record import Effect, Outcome
from trainops.core.release.standing import why_not_better
from trainops.steps.release.releaser import Declined, Failed, Releaser

if TYPE_CHECKING:
    from trainops.cloud.serving import VertexServing


def model_source(work: Releaser) -> str:
    """The folder with the model's files: the one that is set, or the verified checkpoint, or the whole output."""
    journal = work.journal
    assert journal.release and journal.release.settings.registry and journal.winner and journal.verification
    folder, checkpoint = journal.release.settings.registry.folder, journal.verification.checkpoint
    if folder:
        return f"{journal.winner.output_uri}/{folder}"
    if not checkpoint:
        return journal.winner.output_uri
    is_file = work.deployment.storage.get(checkpoint.uri)
    return checkpoint.uri.rpartition("/")[0] if is_file else checkpoint.uri


def _find(api: "VertexServing", name: str, label: str) -> str | None:
    found = api.versions(name, EFFECT_LABEL, label)
    return f"{name}@{min(int(version['versionId']) for version in found)}" if found else None


def _adopt(work: Releaser, goal: str) -> None:
    """AutoML has registered its model already."""
    registry, verification, site = work.release.settings.registry, work.journal.verification, work.release.site
    assert registry and verification and work.journal.winner
    trained, where = (verification.results and verification.results.model) or "", work.journal.winner.site
    version = trained.rpartition("/")[2]
    if (version.partition("@")[0], where.project, where.region) != (registry.model_id, site.project, site.region):
        raise Failed(f"It was trained as {trained}, before after_verify.registry named another; give a new attempt_id.")
    work.mark()
    api = work.api()
    name, resource = f"{api.parent}/models/{registry.model_id}", f"{api.parent}/models/{version}"
    # Vertex AI makes a model's first version its default, even one that goes on to fail its gates.
    holder = api.get(name)
    if holder and REQUEST_LABEL in holder.get("labels", {}):
        # Only a version that passed has a record, so even a damaged one is proof.
        passed = work.deployment.storage.get(work.merit_uri(f"{name}@{holder['versionId']}"))
        if not passed:
            api.move_alias(resource, "default")
    work.intend("version", goal, registry.model_id, resource=resource)


def start_upload(work: Releaser, goal: str) -> None:
    if work.journal.request.automl:
        _adopt(work, goal)
        return
    settings, folder, api = work.release.settings, model_source(work), work.api()
    assert settings.registry
    model_id = settings.registry.model_id
    work.mark()
    first = api.get(name := f"{api.parent}/models/{model_id}") is None
    # After the look at the model, so that a late first upload is found and not taken for someone else's.
    if not first and (found := _find(api, name, goal)):
        work.intend("version", goal, model_id, resource=found)
    elif not any(stored.size for stored in work.deployment.storage.list(f"{folder}/")):
        raise Failed(f"{folder}/ holds no files; set after_verify.registry.folder.")
    else:
        body = model(work.journal.request, settings, folder, goal)
        effect = work.intend("version", goal, model_id)
        work.send(effect, "operation", lambda seconds: api.upload(model_id, body, seconds, first=first))


def follow_upload(work: Releaser, effect: Effect) -> None:
    api = work.api(effect.site)
    name = f"{api.parent}/models/{effect.parent}"

    def made(reply: dict[str, Any]) -> str:
        return f"{name}@{reply['modelVersionId']}"

    effect = work.settle(effect, lambda: _find(api, name, effect.label), busy=lambda: api.is_busy(name), made=made)
    if not effect.ended:
        work.note(effect, ended=True, failure=None)


def registered(work: Releaser, effect: Effect) -> Outcome:
    assert effect.resource
    _publish_merit(work, effect.resource)
    number = effect.resource.rpartition("@")[2]
    page = f"vertex-ai/models/locations/{effect.site.region}/models/{effect.parent}/versions/{number}"
    links = {"model_version": console_page(effect.site, page)}
    message = f"Registered as version {number} of {effect.parent}."
    return Outcome(state="done", message=message, links=links, resource=effect.resource)


def _publish_merit(work: Releaser, version: str) -> None:
    if work.merit(version) != work.own_merit:
        work.deployment.storage.write(work.merit_uri(version), work.own_merit.model_dump_json().encode())


def promote(work: Releaser) -> Outcome:
    alias, version, api = work.release.settings.alias, work.version, work.api()
    assert alias
    name, _, number = version.rpartition("@")
    if alias.metric not in work.own_merit.metrics:
        raise Failed(f"Verification did not read {alias.metric}. Clear the whole run.")
    _publish_merit(work, version)
    work.lock("promote", f"models/{name.rsplit('/', 1)[-1]}@{alias.name}")
    holder = api.get(f"{name}@{alias.name}")
    if holder and holder["versionId"] != number:
        held, who = f"{name}@{holder['versionId']}", f"Version {holder['versionId']}, which keeps {alias.name},"
        merit = work.merit(held)
        work.yield_to_newer(who, merit.as_of if merit else datetime.fromisoformat(holder["versionCreateTime"]))
        if not merit or alias.metric not in merit.metrics:
            raise Failed(f"{who} has no recorded {alias.metric} to compare with. Remove its alias, then clear the run.")
        if why := why_not_better(alias, work.own_merit, merit):
            raise Declined(f"Version {holder['versionId']} keeps {alias.name}: {why}.")
    if not holder or holder["versionId"] != number:
        work.confirm()
        api.move_alias(version, alias.name)
    return Outcome(state="done", message=f"Version {number} took the alias {alias.name}.", resource=version)
