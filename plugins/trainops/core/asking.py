"""A request as it was asked for, checked as far as can be done offline."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainops.config.inputs import SOURCE, Typed, read_typed
from trainops.config.problems import InvalidInput, Problem, Problems
from trainops.config.project import Project, WorkloadFile
from trainops.config.reading import parse_yaml, read_bytes
from trainops.config.values import is_blank
from trainops.core.journal import Journal
from trainops.core.occasion import Identity, Occasion, identify, names_the_run
from trainops.core.pinning import (
    ADAPTER_REQUIRED,
    choose_tiers,
    for_another_date,
    pin_submission,
    pin_workload,
    source_of,
    split_overrides,
    workload_overrides,
)
from trainops.core.request import Request

ADAPTER_INPUTS = (*ADAPTER_REQUIRED, "resume_from", "target_max_steps", "config_overrides_path")


@dataclass(frozen=True)
class Asked:
    project: Project
    file: WorkloadFile
    typed: Typed
    occasion: Occasion
    identity: Identity
    pinned: dict[tuple[str, str], Request] = field(default_factory=dict, compare=False)
    """By image. The dates of a backfill share it, and differ in nothing but their identity."""

    def pin(self, image: tuple[str, str]) -> Request:
        if image not in self.pinned:
            self.pinned[image] = pin_workload(self.project, self.file, self.typed, self.identity, self.occasion, image)
        return for_another_date(self.pinned[image], self.file, self.identity)

    def is_file_of(self, request: Request) -> bool:
        """Whether the request came from this workload file, as far as its journal says."""
        return not request.workload_file or request.workload_file.is_same(source_of(self.project, self.file))

    def sent(self, journal: Journal) -> bool:
        """Whether the same command, with this workload file, sent that request on this day or an earlier one."""
        if journal.owner != self.occasion.owner or not self.is_file_of(journal.request):
            return False
        return bool(self.typed.inputs.run_id) or names_the_run(self.file, journal)


def ask_for_workload(project: Project, path: Path, given: Mapping[str, Any], occasion: Occasion) -> Asked:
    """Raises InvalidInput with the problems of the files and of the inputs together."""
    problems, file, typed = Problems(), None, None
    with problems.gather():
        file = project.workload(path)
    with problems.gather():
        evaluation = file.workload.evaluate if file else bool(parse_yaml(read_bytes(path), str(path)).get("evaluate"))
        typed = read_typed(project, given, problems, evaluation=evaluation, anywhere=occasion.kind == "terminal")
    if file and typed:
        with problems.gather():
            choose_tiers(project, file, typed)
        with problems.gather():
            workload_overrides(file, typed)
        with problems.gather():
            identity = identify(file, typed.inputs, occasion)
    problems.raise_any()
    assert file and typed
    return Asked(project, file, typed, occasion, identity)


def ask_as_adapter(project: Project, environment: Mapping[str, str]) -> tuple[Request, Typed]:
    given = {name: environment.get(name.upper()) for name in ADAPTER_INPUTS}
    problems = Problems()
    for name in ADAPTER_REQUIRED:
        if is_blank(given[name]):
            problems.add(SOURCE, name, "is required")
    typed = read_typed(project, given, problems, anywhere=True)
    with problems.gather():
        if project.defaults.trainer:
            split_overrides(project.defaults.trainer, typed)
    problems.raise_any()
    return pin_submission(project, typed), typed


@contextmanager
def naming_variables() -> Iterator[None]:
    """Problems with inputs name the adapter's environment variables."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(*map(_as_variable, error.problems)) from None


def _as_variable(problem: Problem) -> Problem:
    if problem.file != SOURCE:
        return problem
    message = re.sub(
        r"\b(?:resume_from|target_max_steps|image_uri|source_revision)\b(?<!\.resume_from)",
        lambda m: m[0].upper(),
        problem.message,
    )
    field = "config_overrides_path" if problem.field == "overrides" else problem.field
    return Problem("environment", field.upper(), message)
