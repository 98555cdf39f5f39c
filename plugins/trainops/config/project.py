"""The `configs/` folder, and a workload joined to the files that it names."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from trainops.config.alerts import AlertRoute
from trainops.config.automl import automl_problems
from trainops.config.defaults import Defaults, Prices
from trainops.config.environment import MAX_VARIABLES
from trainops.config.launch import Launch
from trainops.config.overrides import read_overrides
from trainops.config.package import check_package
from trainops.config.place import BaseLaunch
from trainops.config.problems import Problems, invalid, nearest, quoted
from trainops.config.providers import LAUNCHES, LaunchFile, read_launch_file
from trainops.config.reading import build, parse_yaml, read_bytes, read_model
from trainops.config.rules import RESULTS
from trainops.config.serving import after_verify_problems
from trainops.config.templates import names_in
from trainops.config.trainer import Trainer
from trainops.config.values import check_identifier, format_duration, is_blank
from trainops.config.workload import LONGEST_JOB, Workload

YAML_SUFFIXES = (".yaml", ".yml")
MAX_WORKLOAD_NAME = 40


@dataclass(frozen=True)
class WorkloadFile:
    path: Path
    workload: Workload
    trainer: Trainer
    launch_files: tuple[LaunchFile, ...]
    overrides: dict[str, str]
    alerts: tuple[AlertRoute, ...]
    package: Path | None = None
    prices: Prices | None = None
    sha256: str = ""

    @property
    def name(self) -> str:
        return self.path.stem


class Project:
    """Reads each shared file once, so make a new one to see edits."""

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = Path(folder or os.environ.get("TRAINOPS_CONFIG_DIR") or "configs")
        self._launch_files: dict[Path, LaunchFile] = {}

    def around(self, path: Path) -> "Project":
        """The configs folder that a file lies in, or else this one."""
        for folder in path.absolute().parents:
            if folder == self.folder.absolute():
                break
            if os.path.isfile(folder / "defaults.yaml") and (folder / "launch").is_dir():
                return Project(folder)
        return self

    @cached_property
    def defaults(self) -> Defaults:
        if not self.folder.is_dir():
            hint = "set TRAINOPS_CONFIG_DIR, or make one with `trainops init DIR`"
            raise invalid(str(self.folder), "", f"no such folder; {hint}")
        return read_model(Defaults, self.folder / "defaults.yaml")

    @cached_property
    def prices(self) -> Prices | None:
        path = self.folder / "prices.yaml"
        return read_model(Prices, path) if path.exists() else None

    def files(self, kind: str) -> list[Path]:
        paths = (self.folder / kind).glob("[!.]*")
        return sorted(path for path in paths if path.suffix.lower() in YAML_SUFFIXES)

    def locate(self, kind: str, name: str) -> Path:
        """A file named from `kind`'s folder, from `configs/` or from the folder above."""
        name = name.strip().removeprefix("./")
        candidates = [self.folder / kind / f"{name}{suffix}" for suffix in ("", *YAML_SUFFIXES)]
        if "/" in name and not name.startswith("../"):
            candidates.insert(0, self.folder / name.removeprefix("configs/"))
        return next(filter(os.path.isfile, candidates), candidates[0])

    def workload_path(self, name_or_path: str) -> Path:
        for path in (self.locate("workloads", name_or_path), Path(name_or_path)):
            if os.path.isfile(path):
                return path
        self.defaults  # noqa: B018  (a missing folder is the better message)
        known = [path.stem for path in self.files("workloads")]
        raise invalid("", "workload", f"there is no {quoted(name_or_path)}; {nearest(name_or_path, known)}")

    def launch_file(self, path: Path) -> LaunchFile:
        if path not in self._launch_files:
            self._launch_files[path] = read_launch_file(path, self.defaults.launch_fields)
        return self._launch_files[path]

    def hourly(self, launch_file: LaunchFile) -> float | None:
        return launch_file.launch.hourly(self.prices)

    def workload(self, path: Path) -> WorkloadFile:
        problems, file = Problems(), str(path)
        data = parse_yaml(content := read_bytes(path), file)
        self._check_name(path, problems)
        with problems.gather():
            workload = build(Workload, data, file)
        # Named files are read from the raw data, so that their problems show beside the workload's own.
        launch_files = []
        for index, name in enumerate(_launch_names(data)):
            with problems.gather():
                launch_files.append(self.launch_file(self._named(file, f"ladder[{index}].launch", "launch", name)))
        overrides: dict[str, str] = {}
        if isinstance(named := data.get("overrides_file"), str) and not is_blank(named):
            with problems.gather():
                overrides = read_overrides(self._named(file, "overrides_file", "overrides", named))
        package = None
        if isinstance(image := data.get("image"), dict) and isinstance(source := image.get("package"), str):
            with problems.gather():
                package = None if is_blank(source) else self._package(file, source)
        with problems.gather():
            defaults, prices = self.defaults, self.prices
        problems.raise_any()
        # A pipeline has a trainer that says nothing but where the output goes.
        trainer = Trainer() if workload.other_work else workload.trainer or defaults.trainer
        if trainer is None:
            raise invalid(file, "trainer", "is required, here or in defaults.yaml")
        alerts = defaults.alerts if workload.alerts is None else workload.alerts
        overrides |= workload.overrides
        sha256 = hashlib.sha256(content).hexdigest()
        joined = WorkloadFile(path, workload, trainer, tuple(launch_files), overrides, alerts, package, prices, sha256)
        self._check_together(joined)
        return joined

    def _named(self, file: str, field: str, kind: str, name: str) -> Path:
        path = self.locate(kind, name)
        if not os.path.isfile(path):
            known = sorted(other.name for other in path.parent.glob("*"))
            raise invalid(file, field, f"there is no {quoted(path.name)} in {path.parent}; {nearest(path.name, known)}")
        return path

    def _package(self, file: str, name: str) -> Path:
        path = self.folder.absolute().parent / name.strip()
        if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on an over-long name)
            known = sorted(other.name for other in path.parent.glob("*")) if os.path.isdir(path.parent) else []  # noqa: PTH112
            raise invalid(file, "image.package", f"there is no {quoted(str(path))}; {nearest(path.name, known)}")
        check_package(path)
        return path

    def _check_name(self, path: Path, problems: Problems) -> None:
        try:
            check_identifier(path.stem)
        except ValueError as error:
            problems.add(str(path), "file name", str(error))
        if len(path.stem) > MAX_WORKLOAD_NAME:
            problems.add(str(path), "file name", f"is longer than {MAX_WORKLOAD_NAME} characters")
        if all(path.with_suffix(suffix).exists() for suffix in YAML_SUFFIXES):
            problems.add(str(path), "file name", "both a .yaml and a .yml file have this name; remove one")

    def _check_together(self, joined: WorkloadFile) -> None:
        problems, file, workload, trainer = Problems(), str(joined.path), joined.workload, joined.trainer
        for index, (rung, launch_file) in enumerate(zip(workload.ladder, joined.launch_files, strict=True)):
            launch = launch_file.launch
            if why := unsuited(workload, launch):
                problems.add(file, f"ladder[{index}].launch", why)
            if launch.provisioning == "FLEX_START" and workload.time_limit > LONGEST_JOB:
                problems.add(file, "time_limit", "Flex-start runs for at most 7 days; did you mean 7d?")
            if isinstance(launch, Launch) and len(trainer.env | launch.env) > MAX_VARIABLES:
                message = f"with the trainer's, a job may have {MAX_VARIABLES} variables"
                problems.add(str(launch_file.path), "env", message)
            if rung.expected_duration and rung.expected_duration > workload.time_limit:
                limit = format_duration(workload.time_limit)
                problems.add(file, f"ladder[{index}].expected_duration", f"is longer than time_limit ({limit})")
            if workload.max_cost and self.hourly(launch_file) is None:
                problems.add(file, "max_cost", f"needs {launch.missing_price(self.prices)}")
        if workload.start_on and (upstream := workload.start_on.workload):
            others = [path.stem for path in self.files("workloads") if path.stem != joined.name]
            if upstream not in others:
                problems.add(file, "start_on.workload", f"must be another workload; {nearest(upstream, others)}")
        for field, why in after_verify_problems(joined, self.defaults.storage_region):
            problems.add(file, field, why)
        if workload.automl and not problems.found:
            for field, why in automl_problems(workload, [f.launch for f in joined.launch_files]):
                problems.add(file, field, why)
        if joined.package and trainer.command:
            problems.add(file, "trainer.command", "does not go with image.package, which runs image.module; remove it")
        for key in trainer.clashes(chain(joined.overrides, *(rung.overrides for rung in workload.ladder))):
            problems.add(file, "overrides", f"must not hold {key}: trainops sets it for each attempt")
        if workload.stall_after and not (trainer.heartbeat or trainer.checkpoints):
            problems.add(file, "stall_after", "needs trainer.heartbeat or trainer.checkpoints to watch")
        if (workload.continuing or workload.evaluate) and not trainer.checkpoints:
            problems.add(file, "trainer.checkpoints", "is required to continue or evaluate a run")
        if trainer.checkpoints and not trainer.resume_args:
            problems.add(file, "trainer.resume_args", "is required with trainer.checkpoints")
        if workload.evaluate:
            used = names_in(" ".join((*trainer.args, *trainer.evaluate_args)))
            if workload.verify.shows_the_target or "target_max_steps" in used:
                problems.add(file, "evaluate", "has no target, so {step} and {target_max_steps} cannot be used")
        problems.raise_any()


def find_workload(name_or_path: str) -> tuple[Project, Path]:
    """A path brings its own configs folder, unless TRAINOPS_CONFIG_DIR names one."""
    project = Project()
    path = project.workload_path(name_or_path)
    return project if os.environ.get("TRAINOPS_CONFIG_DIR") else project.around(path), path


def unsuited(workload: Workload, launch: BaseLaunch) -> str | None:
    """Why this launch file cannot serve the workload."""
    suitable = [name for name, model in LAUNCHES.items() if model.runs_trainers != bool(workload.pipeline)]
    suitable = [name for name in suitable if name != "vertex_automl"]
    if workload.tabular_workflow or workload.automl:
        suitable = ["vertex_automl" if workload.automl else "vertex_pipelines"]
    if launch.provider not in suitable:
        what = f"a {workload.other_work}" if workload.other_work else "a trainer's image"
        what = "AutoML" if workload.automl else what
        return f"the provider {launch.provider} cannot run {what}; use {' or '.join(suitable)}"
    if workload.verify.needs_results and not launch.reports_results:
        return (
            f"the provider {launch.provider} reports no results, so `verify` cannot use `outputs` or {RESULTS}; "
            "name files under `required`, and give each metric its `file`"
        )
    return None


def _launch_names(data: dict[str, Any]) -> list[str]:
    rungs = data["ladder"] if isinstance(data.get("ladder"), list) else []
    names = (rung.get("launch") if isinstance(rung, dict) else rung for rung in rungs[:64])
    return [name for name in names if isinstance(name, str)]
