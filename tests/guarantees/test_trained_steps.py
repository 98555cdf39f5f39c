"""Steps that are in a complete checkpoint are not trained again."""

import json

import pytest

from tests.guarantees.bench import reasons
from tests.support.lab import ladder

AT_THE_TARGET = {"required": ["result.json", "checkpoints/step_{step}/model.npz"]}
BY_CHECKPOINT = {"required": ["result.json"]}
SPOT = ["examples/launch/l4_spot.yaml"]
STOCKOUT = {"code": 8, "message": "Resources are insufficient in region: us-central1."}
EXIT_1 = {"code": 3, "message": "The replica workerpool0-0 exited with a non-zero status of 1."}


def next_attempt(bench, ticket):
    made = len(bench.jobs)
    return bench.drive(ticket, lambda journal: len(bench.jobs) > made and journal.winner).winner


def lost_after_its_last_save(bench, rules=AT_THE_TARGET):
    bench.workload(verify=rules)
    ticket = bench.training()
    bench.checkpoint(bench.jobs[0], 2), bench.checkpoint(bench.jobs[0], 4)
    bench.cloud.end_job(bench.jobs[0].name, "FAILED", **STOCKOUT)
    assert next_attempt(bench, ticket).resume.step == 4
    return ticket


@pytest.mark.parametrize("rules", [AT_THE_TARGET, BY_CHECKPOINT])
def test_after_the_last_save_only_the_export_is_done_again_and_the_result_is_in_one_folder(bench, rules):
    ticket = lost_after_its_last_save(bench, rules)
    bench.succeed(bench.jobs[1])
    journal = bench.finish(ticket)
    assert (journal.verified, reasons(journal)) == (True, ["preempted", "succeeded"])
    checkpoint = journal.verification.checkpoint.uri
    assert checkpoint == f"{journal.winner.output_uri}/checkpoints/step_4"
    assert sorted(path.name for path in bench.cloud.path(checkpoint).iterdir()) == ["COMPLETE", "model.npz"]
    copies = [call.target.rpartition("/")[2] for call in bench.cloud.calls if call.name == "storage.copy"]
    assert copies == ["model.npz", "COMPLETE"]


def test_the_result_is_the_checkpoint_at_the_target_though_the_resumed_trainer_takes_another_step(bench):
    ticket = lost_after_its_last_save(bench)
    bench.checkpoint(bench.jobs[1], 5), bench.succeed(bench.jobs[1])
    assert bench.finish(ticket).verification.checkpoint.step == 4


def test_a_failure_says_that_the_trainer_stopped_short(bench):
    bench.workload(verify=AT_THE_TARGET)
    ticket = bench.training()
    bench.checkpoint(bench.jobs[0], 2), bench.succeed(bench.jobs[0])
    assert "step_2: is the newest complete checkpoint, short of step 4" in bench.finish(ticket).failure.message


def test_a_second_save_at_the_target_is_never_mixed_with_the_first(bench):
    ticket = lost_after_its_last_save(bench, BY_CHECKPOINT)
    bench.write(bench.jobs[1], "checkpoints/step_4/model.npz", "half of another save")
    bench.succeed(bench.jobs[1])
    assert (bench.finish(ticket).verified, bench.calls("storage.copy")) == (False, 0)


@pytest.mark.parametrize(
    "ending", [{"state": "FAILED", **EXIT_1}, {"state": "SUCCEEDED"}], ids=["fails", "writes nothing"]
)
@pytest.mark.parametrize("cleared", [False, True])
def test_a_trainer_that_cannot_resume_at_its_target_trains_its_last_steps_again(bench, ending, cleared):
    ticket = lost_after_its_last_save(bench)
    if cleared:
        bench.clean_up(ticket)
        ticket = bench.training()
        assert bench.journal(ticket).winner.resume.step == 4
    bench.cloud.end_job(bench.jobs[-1].name, **ending)
    assert next_attempt(bench, ticket).resume.step == 2
    bench.cloud.end_job(bench.jobs[-1].name, "FAILED", **EXIT_1)
    assert bench.finish(ticket).failure.reason == "trainer_failed"


def test_a_gate_that_fails_at_the_target_buys_no_more_training(bench):
    ticket = lost_after_its_last_save(bench, BY_CHECKPOINT | {"metrics": [{"file": "m.json", "field": "x", "min": 1}]})
    bench.write(bench.jobs[1], "m.json", '{"x": 0}'), bench.succeed(bench.jobs[1])
    assert (bench.finish(ticket).failure.reason, len(bench.jobs)) == ("artifacts_rejected", 2)


@pytest.mark.parametrize("rules", [AT_THE_TARGET, BY_CHECKPOINT])
@pytest.mark.parametrize("how", ["exits 0", "exports and exits 0", "exits 0 in its last save", "exits 143"])
@pytest.mark.parametrize("spot", [True, False])
def test_a_trainer_that_is_told_to_stop_keeps_its_checkpoints(bench, rules, how, spot):
    bench.workload(verify=rules, ladder=SPOT if spot else ladder())
    ticket, job = bench.training(), bench.jobs[0]
    bench.checkpoint(job, 2)
    if "last save" in how:
        bench.checkpoint(job, 4, complete=False)
    if how == "exits 143":
        bench.cloud.end_job(job.name, "FAILED", code=3, message=EXIT_1["message"].replace("1.", "143."))
    else:
        bench.cloud.end_job(job.name, "SUCCEEDED") if how == "exits 0" else bench.succeed(job)
    if not spot:
        assert (bench.finish(ticket).state, len(bench.jobs)) == ("failed", 1)
        ticket = bench.accept()
    assert next_attempt(bench, ticket).resume.step == 2
    assert (reasons(bench.journal(ticket))[0] == "preempted") == spot


def test_a_job_that_stopped_short_before_it_was_adopted_is_judged_too(bench):
    bench.workload(verify=BY_CHECKPOINT, ladder=SPOT)
    bench.stage(faults=[{"call": "vertex.create", "drop": True, "when": "after"}], list_lag=3600)
    assert not bench.step(ticket := bench.accept()).journal.attempts[0].job
    bench.checkpoint(bench.jobs[0], 2), bench.succeed(bench.jobs[0])
    bench.stage()
    assert next_attempt(bench, ticket).resume.step == 2


def test_a_trainer_that_stopped_short_with_a_loss_of_nan_is_not_resumed_from(bench):
    bench.workload(verify=BY_CHECKPOINT | {"metrics": [{"file": "m.json", "field": "loss"}]})
    ticket = bench.training()
    bench.checkpoint(bench.jobs[0], 2)
    bench.write(bench.jobs[0], "m.json", json.dumps({"loss": float("nan")})), bench.succeed(bench.jobs[0])
    assert not bench.finish(ticket).verified
    assert next_attempt(bench, bench.accept()).resume is None


@pytest.mark.parametrize(
    ("rules", "saved", "outcomes"),
    [
        (BY_CHECKPOINT | {"may_stop_early": True}, [2], ["succeeded"]),
        ({"required": ["reslut.json"]}, [4], ["succeeded"]),
        (BY_CHECKPOINT, [], ["succeeded"]),
        ({"required": ["typo-{step}"]}, [], ["preempted", "succeeded"]),
    ],
    ids=["early stopping", "a typo in a rule", "a wrong checkpoint path", "both"],
)
def test_on_spot_a_wrong_description_is_left_to_verification(bench, rules, saved, outcomes):
    bench.workload(verify=rules, ladder=SPOT)
    ticket = bench.training()
    for number in range(len(outcomes)):
        if number:
            next_attempt(bench, ticket)
        for step in saved:
            bench.checkpoint(bench.jobs[-1], step)
        bench.succeed(bench.jobs[-1])
    assert reasons(bench.finish(ticket)) == outcomes


def test_a_step_file_past_the_limit_is_not_downloaded(bench):
    layout = {"path": "last", "complete": "last/DONE", "step_from": {"file": "state.json", "field": "step"}}
    bench.workload(trainer={"resume_args": ["{resume_path}"], "checkpoints": layout}, verify=BY_CHECKPOINT)
    ticket, job = bench.training(), bench.jobs[0]
    bench.write(job, "last/weights"), bench.write(job, "last/DONE")
    with bench.write(job, "state.json", '{"step": 4}').open("ab") as file:
        file.truncate(64 * 2**20 + 1)
    bench.succeed(job)
    assert "has no step" in bench.finish(ticket).failure.message
    assert not [call for call in bench.cloud.calls if call.name == "storage.download" and "state.json" in call.target]
