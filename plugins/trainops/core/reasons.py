"""Why an attempt or a request ended, and what a person should do about it. The values are stored in journals."""

from enum import StrEnum
from typing import NamedTuple, Protocol

from trainops.core.request import Request


class Reason(StrEnum):
    SUCCEEDED = "succeeded"
    CAPACITY = "capacity"
    QUOTA = "quota"
    NOT_OFFERED = "not_offered"
    RATE_LIMIT = "rate_limit"
    NOT_CREATED = "not_created"
    PREEMPTED = "preempted"
    PLATFORM_FAULT = "platform_fault"
    PERMISSION = "permission"
    REFUSED = "refused"
    TRAINER_FAILED = "trainer_failed"
    STEP_FAILED = "step_failed"
    AUTOML_FAILED = "automl_failed"
    OUT_OF_MEMORY = "out_of_memory"
    OUT_OF_DISK = "out_of_disk"
    TIME_LIMIT = "time_limit"
    OVER_BUDGET = "over_budget"
    STALLED = "stalled"
    CANCELLED = "cancelled"
    CANCELLED_ELSEWHERE = "cancelled_elsewhere"
    LOST_RACE = "lost_race"
    MADE_WAY = "made_way"
    RECORD_LOST = "record_lost"
    UNKNOWN = "unknown"
    OUT_OF_LADDER = "out_of_ladder"
    OUT_OF_TIME = "out_of_time"
    OUT_OF_ORDER = "out_of_order"
    NO_CHECKPOINT = "no_checkpoint"
    ARTIFACTS_REJECTED = "artifacts_rejected"


NO_MACHINE = frozenset({Reason.CAPACITY, Reason.QUOTA, Reason.NOT_OFFERED})
NOT_ASKED = frozenset({Reason.RATE_LIMIT, Reason.NOT_CREATED})
INTERRUPTIONS = frozenset({Reason.PREEMPTED, Reason.PLATFORM_FAULT})
TIER_REFUSALS = frozenset({Reason.PERMISSION, Reason.REFUSED})
CLOSING = TIER_REFUSALS | {Reason.CANCELLED_ELSEWHERE, Reason.RECORD_LOST, Reason.UNKNOWN}
"""After one of these, a job's tier is not asked again in this revision."""
FAULTS = frozenset(
    {
        Reason.TRAINER_FAILED,
        Reason.STEP_FAILED,
        Reason.AUTOML_FAILED,
        Reason.OUT_OF_MEMORY,
        Reason.OUT_OF_DISK,
        Reason.TIME_LIMIT,
        Reason.OVER_BUDGET,
        Reason.RECORD_LOST,
        Reason.UNKNOWN,
    }
)

WORDS = {
    Reason.SUCCEEDED: "succeeded",
    Reason.CAPACITY: "no capacity",
    Reason.QUOTA: "no quota",
    Reason.NOT_OFFERED: "the machine or reservation is not there",
    Reason.RATE_LIMIT: "too many API requests",
    Reason.NOT_CREATED: "the job was never created",
    Reason.PREEMPTED: "the machine was taken away",
    Reason.PLATFORM_FAULT: "platform fault",
    Reason.PERMISSION: "permission denied",
    Reason.REFUSED: "the job was refused",
    Reason.TRAINER_FAILED: "the trainer failed",
    Reason.STEP_FAILED: "a step of the pipeline failed",
    Reason.AUTOML_FAILED: "the AutoML training failed",
    Reason.OUT_OF_MEMORY: "out of memory",
    Reason.OUT_OF_DISK: "out of disk",
    Reason.TIME_LIMIT: "time limit reached",
    Reason.OVER_BUDGET: "cost cap reached",
    Reason.STALLED: "training stalled",
    Reason.CANCELLED: "cancelled",
    Reason.CANCELLED_ELSEWHERE: "cancelled outside trainops",
    Reason.LOST_RACE: "another tier won",
    Reason.MADE_WAY: "made way for another tier",
    Reason.RECORD_LOST: "the job's record was deleted",
    Reason.UNKNOWN: "ended for an unknown reason",
    Reason.OUT_OF_LADDER: "no tier gave a machine",
    Reason.OUT_OF_TIME: "no machine in time",
    Reason.OUT_OF_ORDER: "the night before is not trained",
    Reason.NO_CHECKPOINT: "no checkpoint to start from",
    Reason.ARTIFACTS_REJECTED: "the artifacts failed verification",
}

_FOR_ANY_WORK = {
    Reason.TRAINER_FAILED: "Read the trainer's log, fix the code or overrides, {again}",
    Reason.STEP_FAILED: "Read the step's log, fix the pipeline or its parameters, {again}",
    Reason.AUTOML_FAILED: "Correct what the message names in the table or under `automl`, {again}",
    Reason.OUT_OF_MEMORY: "Lower the batch size or choose a machine with more memory, {again}",
    Reason.OUT_OF_DISK: "Raise boot_disk_size_gb in the launch file, {again}",
    Reason.PERMISSION: "Grant what the message names (`trainops doctor` shows how), {again}",
    Reason.REFUSED: "Correct what the message names in the launch file or workload, {again}",
    Reason.TIME_LIMIT: "Raise time_limit if training needs longer, {again}",
    Reason.OVER_BUDGET: "Raise max_cost, which covers all of this request's attempts, {again}",
    Reason.STALLED: "Look for the hang in the trainer's log, or raise stall_after, {again}",
    Reason.PREEMPTED: "Raise max_interruptions, or use another tier (not a Spot one), {again}",
    Reason.PLATFORM_FAULT: "Check Google Cloud's status page, {again}",
    Reason.CANCELLED: "Check that it should still train, {again}",
    Reason.CANCELLED_ELSEWHERE: "Find who cancelled the job in the audit log, {again}",
    Reason.RECORD_LOST: "Find who deleted the job in the audit log, {again}",
    Reason.UNKNOWN: "Open the job in the console to see what happened, {again}",
    Reason.OUT_OF_LADDER: "Mend any quota or fault named, or add a tier in another region, {again}",
    Reason.OUT_OF_TIME: "Raise any quota named, add a tier, or raise give_up_after or gpu_slots, {again}",
    Reason.OUT_OF_ORDER: "Run the command in the message to train the missing nights in order.",
    Reason.NO_CHECKPOINT: "Check run_id, resume_from and target_max_steps, and trigger again.",
    Reason.ARTIFACTS_REJECTED: (
        "If the rule is wrong, correct it and clear only `verify`, which starts no job. "
        "If the artifact is wrong, fix the {fixable} and clear the whole run."
    ),
}
_WITHOUT_A_TRAINER = {
    Reason.PERMISSION: "Grant what the message names, {again}",
    Reason.PREEMPTED: "Raise max_interruptions, {again}",
    Reason.PLATFORM_FAULT: "Raise any quota named, or check Google Cloud's status page, {again}",
}
_FOR_A_STEP = {
    Reason.OUT_OF_MEMORY: "Give the step more memory, {again}",
    Reason.OUT_OF_DISK: "Give the step a larger disk, {again}",
}
_NEED_A_TRAINER = frozenset({Reason.TRAINER_FAILED, Reason.STALLED, Reason.OUT_OF_ORDER, Reason.NO_CHECKPOINT})


class _Kind(NamedTuple):
    start: str
    fixable: str
    own_advice: dict[Reason, str]
    never: frozenset[Reason]


_TRAINER = _Kind(
    "goes on from the newest good checkpoint", "trainer", {}, frozenset({Reason.STEP_FAILED, Reason.AUTOML_FAILED})
)
_PIPELINE = _Kind(
    "starts again from the first step",
    "pipeline",
    _WITHOUT_A_TRAINER | _FOR_A_STEP,
    _NEED_A_TRAINER | {Reason.AUTOML_FAILED},
)
_AUTOML = _Kind(
    "trains anew, with a whole budget",
    "table or the settings",
    _WITHOUT_A_TRAINER,
    _NEED_A_TRAINER | {Reason.STEP_FAILED, *_FOR_A_STEP},
)


class Work(Protocol):
    """A request or a workload."""

    @property
    def pipeline(self) -> object: ...

    @property
    def tabular_workflow(self) -> object: ...

    @property
    def automl(self) -> object: ...


def _kind(work: Work) -> _Kind:
    return _AUTOML if work.automl else _PIPELINE if work.pipeline or work.tabular_workflow else _TRAINER


def advice(reason: Reason, work: Work) -> str:
    kind = _kind(work)
    text = kind.own_advice.get(reason) or _FOR_ANY_WORK[reason]
    starts_over = kind is _TRAINER and isinstance(work, Request) and work.resume_from == "none"
    start = "starts again from step 0 for as long as resume_from is none" if starts_over else kind.start
    return text.format(again=f"then clear the run: it {start}.", fixable=kind.fixable)


def possible_failures(work: Work) -> list[Reason]:
    return [reason for reason in _FOR_ANY_WORK if reason not in _kind(work).never]
