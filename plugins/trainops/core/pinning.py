"""From a workload and typed inputs, or the adapter's variables, to a pinned request."""

import hashlib
import os
from datetime import UTC, datetime

from pydantic import TypeAdapter

from trainops.config.inputs import SOURCE, TRAINER_INPUTS, Inputs, Typed
from trainops.config.package import check_prebuilt, read_package
from trainops.config.problems import Problems, invalid, nearest, quoted
from trainops.config.project import Project, WorkloadFile, unsuited
from trainops.config.providers import LaunchFile
from trainops.config.trainer import Trainer
from trainops.config.values import Steps
from trainops.config.workload import LONGEST_JOB, Rung
from trainops.core.occasion import Identity, Occasion
from trainops.core.pipeline import pinned_pipeline
from trainops.core.preview import first_attempts
from trainops.core.providers import PROVIDERS
from trainops.core.request import Package, PinnedAutoML, PinnedPipeline, Request, Tier, WorkloadSource, request_key
from trainops.core.workflow import workflow_parameters, workflow_problems

ADAPTER_REQUIRED = (
    "display_name",
    "run_id",
    "attempt_id",
    "experiment",
    "image_uri",
    "source_revision",
    "launch_config_path",
    "launch_config_uri",
)


def choose_tiers(project: Project, file: WorkloadFile, typed: Typed) -> tuple[Tier, ...]:
    inputs, problems = typed.inputs, Problems()
    ladder = list(zip(file.workload.ladder, file.launch_files, strict=True))
    names = [rung.tier for rung, _ in ladder]
    for name in inputs.tiers:
        if name not in names:
            problems.add(SOURCE, "tiers", f"there is no tier {quoted(name)}; {nearest(name, names)}")
    if typed.launch_file:
        ladder = [(Rung(launch=typed.launch_file.path.name), typed.launch_file)]
        if why := unsuited(file.workload, typed.launch_file.launch):
            problems.add(SOURCE, "launch_config_path", why)
        elif file.workload.max_cost and project.hourly(typed.launch_file) is None:
            price = typed.launch_file.launch.missing_price(project.prices)
            problems.add(SOURCE, "launch_config_path", f"max_cost needs {price}")
    elif inputs.tiers:
        ladder = [(rung, launch_file) for rung, launch_file in ladder if rung.tier in inputs.tiers]
    if inputs.launch_config_uri and len(ladder) > 1:
        problems.add(SOURCE, "launch_config_uri", f"is for a single tier; set tiers to one of: {', '.join(names)}")
    problems.raise_any()
    tiers = [_tier(project, rung, launch_file, inputs) for rung, launch_file in ladder]
    if tiers[-1].name != names[-1]:
        # Its wait was for opening a tier that is now switched off, not for giving up.
        tiers[-1] = tiers[-1].but(wait=None)
    return tuple(tiers)


def _tier(project: Project, rung: Rung, file: LaunchFile, inputs: Inputs) -> Tier:
    by_hash = f"{project.defaults.storage}/trainops/launch/{hashlib.sha256(file.content).hexdigest()}.yaml"
    return Tier(
        name=rung.tier,
        launch=file.launch,
        launch_bytes=file.content,
        launch_uri=inputs.launch_config_uri or by_hash,
        wait=rung.wait,
        expected_duration=rung.expected_duration,
        overrides=rung.overrides,
        hourly_usd=project.hourly(file),
    )


def split_overrides(
    trainer: Trainer, typed: Typed, *, fixed_target: bool = False, own_resume: bool = False
) -> tuple[dict[str, str], int | None]:
    """The typed overrides, and the target if a fresh request gives it as one of them."""
    inputs, overrides, problems = typed.inputs, dict(typed.overrides), Problems()
    source = inputs.config_overrides_path or SOURCE
    if inputs.resume_from not in (None, "none") and not trainer.resume_args:
        problems.add(SOURCE, "resume_from", "the trainer's description has no resume_args")
    steps = None if fixed_target or inputs.target_max_steps else overrides.pop(trainer.steps_key or "", None)
    for key in trainer.clashes(overrides, resume=own_resume or bool(inputs.target_max_steps)):
        why = "; resume_from and target_max_steps choose the checkpoint and the target" * (not fixed_target)
        problems.add(source, "overrides", f"must not hold {key}: trainops sets it for each attempt{why}")
    problems.raise_any()
    if steps is None:
        return overrides, None
    try:
        return overrides, TypeAdapter(Steps).validate_python(steps)
    except ValueError:
        raise invalid(
            source, "overrides", f"{trainer.steps_key} must be a number above 0, not {quoted(steps)}"
        ) from None


def workload_overrides(file: WorkloadFile, typed: Typed) -> tuple[dict[str, str], int | None]:
    trainer, workload = file.trainer, file.workload
    if workload.other_work:
        problems = Problems()
        for name in TRAINER_INPUTS:
            if getattr(typed.inputs, name) not in (None, "none"):
                problems.add(SOURCE, name, "is for a trainer's image, not for a pipeline; leave it blank")
        problems.raise_any()
    return split_overrides(trainer, typed, fixed_target=bool(workload.continuing or workload.evaluate), own_resume=True)


def pin_workload(
    project: Project, file: WorkloadFile, typed: Typed, identity: Identity, occasion: Occasion, image: tuple[str, str]
) -> Request:
    workload, inputs = file.workload, typed.inputs
    overrides, overridden_target = workload_overrides(file, typed)
    package = _package(project, file, image[0])
    return _pin(
        project,
        **_of_the_date(identity),
        workload=file.name,
        workload_file=source_of(project, file),
        occasion=occasion.kind,
        experiment=inputs.experiment or workload.experiment,
        display_name=inputs.display_name,
        image_uri=image[0],
        source_revision=image[1] or (f"sha256:{package.sha256}" if package else ""),
        package=package,
        pipeline=_pipeline(project, file),
        automl=_automl(file),
        tabular_workflow=workload.tabular_workflow,
        target_steps=overridden_target or identity.target_steps,
        evaluation=workload.evaluate,
        resume_from=inputs.resume_from or ("latest" if workload.continuing or workload.evaluate else None),
        # In a backfill, a date that never ran starts fresh.
        needs_checkpoint=workload.evaluate or (inputs.resume_from == "latest" and occasion.kind != "backfill"),
        overrides=file.overrides,
        typed_overrides=overrides,
        tiers=choose_tiers(project, file, typed),
        trainer=file.trainer,
        tensorboard=workload.after_verify and workload.after_verify.tensorboard,
        rules=workload.verify,
        scratch=workload.cleanup.scratch,
        alerts=file.alerts,
        **workload.model_dump(
            include={
                "race",
                "retry_after",
                "time_limit",
                "give_up_after",
                "stall_after",
                "max_interruptions",
                "max_cost",
            }
        ),
    )


def for_another_date(request: Request, file: WorkloadFile, identity: Identity) -> Request:
    """What `pin_workload` would give for the same files and inputs, without reading and checking them again."""
    target = identity.target_steps if file.workload.continuing else request.target_steps
    return request.but(**_of_the_date(identity), target_steps=target)


def _of_the_date(identity: Identity) -> dict[str, object]:
    return {name: getattr(identity, name) for name in ("key", "night", "run_id", "attempt_id", "turn", "finish_by")}


def source_of(project: Project, file: WorkloadFile) -> WorkloadSource:
    return WorkloadSource(path=os.path.relpath(file.path, project.folder), sha256=file.sha256)


def _pipeline(project: Project, file: WorkloadFile) -> PinnedPipeline | None:
    if pipeline := file.workload.pipeline:
        return pinned_pipeline(project, pipeline.template, pipeline.parameters, caching=pipeline.caching)
    if workflow := file.workload.tabular_workflow:
        parameters = workflow_parameters(workflow, project.defaults.storage)
        return pinned_pipeline(project, workflow.template, parameters, caching=workflow.caching)
    return None


def _automl(file: WorkloadFile) -> PinnedAutoML | None:
    automl, after = file.workload.automl, file.workload.after_verify
    model_id = after.registry.model_id if after and after.registry else None
    return PinnedAutoML(settings=automl, model_id=model_id) if automl else None


def _package(project: Project, file: WorkloadFile, image_uri: str) -> Package | None:
    if not (file.package and file.workload.image and file.workload.image.module):
        return None
    try:
        check_prebuilt(image_uri)
    except ValueError as error:
        raise invalid(SOURCE, "image_uri", str(error)) from None
    content = read_package(file.package)
    sha256 = hashlib.sha256(content).hexdigest()
    return Package(
        uri=f"{project.defaults.storage}/trainops/packages/{sha256}.tar.gz",
        sha256=sha256,
        size=len(content),
        module=file.workload.image.module,
        source=str(file.package),
    )


def pin_submission(project: Project, typed: Typed) -> Request:
    """The shell adapter's request: one tier, asked once, with Vertex's own time limit."""
    inputs, trainer = typed.inputs, project.defaults.trainer
    assert typed.launch_file and inputs.run_id and inputs.attempt_id
    if trainer is None:
        raise invalid(str(project.folder / "defaults.yaml"), "trainer", "is required by `trainops submit`")
    if not (launch := typed.launch_file.launch).runs_trainers:
        raise invalid(SOURCE, "launch_config_path", f"the provider {launch.provider} cannot run a trainer's image")
    overrides, overridden_target = split_overrides(trainer, typed)
    return _pin(
        project,
        key=request_key(inputs.run_id, inputs.attempt_id, inputs.target_max_steps),
        workload=None,
        target_steps=inputs.target_max_steps or overridden_target,
        needs_checkpoint=inputs.resume_from == "latest",
        typed_overrides=overrides,
        tiers=(_tier(project, Rung(launch=typed.launch_file.path.name), typed.launch_file, inputs),),
        time_limit=LONGEST_JOB,
        gpu_slots=None,
        trainer=trainer,
        **inputs.model_dump(include={*ADAPTER_REQUIRED[:6], "resume_from"}),
    )


def _pin(project: Project, **fields: object) -> Request:
    defaults = project.defaults
    shared = {name: getattr(defaults, name) for name in ("home", "storage_region", "gpu_slots", "timing")}
    request = Request.model_validate(shared | fields | {"prices_as_of": project.prices and project.prices.as_of})
    return checked(request)


def checked(request: Request) -> Request:
    """Raises InvalidInput for what must not be sent, or a tier's provider would refuse."""
    problems = Problems()
    if request.output_uri(request.attempt_id).startswith(f"{request.home.storage}/trainops/"):
        problems.add(SOURCE, "trainer.output", "would lie in the folder 'trainops', which holds the journals")
    for message in workflow_problems(request):
        problems.add(SOURCE, "tabular_workflow", message)
    for attempt in first_attempts(request, None, datetime.min.replace(tzinfo=UTC)):
        for message in PROVIDERS[attempt.site.provider].problems(request, attempt):
            problems.add(SOURCE, "parameters" if request.pipeline else "overrides", message)
    problems.raise_any()
    return request
