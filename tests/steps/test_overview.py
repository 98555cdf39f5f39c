from datetime import UTC, datetime, timedelta

import pytest

from trainops.core.reasons import Reason
from trainops.core.request import Owner
from trainops.steps.index import history, mark_live, publish
from trainops.steps.overview import Overview, current_step, recent

START = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def record(lab):
    """Stores a request numbered in the order of creation: a live one, or a failed one in the history."""
    lab.workload("model")
    deployment, template = lab.deployment, lab.journal(lab.accept("model").key)
    deployment.storage.delete(f"{deployment.root}/live/{template.key}")

    def store(number, dag="a", live=False, workload="model"):
        request = template.request.but(key=f"r{number}/attempt/auto", run_id=f"r{number}", workload=workload)
        owner = Owner(kind="airflow", dag_id=dag, run_id="run") if dag else Owner(kind="terminal")
        journal = template.but(request=request, owner=owner, created_at=START + timedelta(hours=number))
        if live:
            mark_live(deployment, deployment.save(None, journal))
        else:
            publish(deployment, journal := journal.stopped(Reason.CANCELLED, "", START))
        return journal

    return store


def runs(summaries):
    return [summary.key.split("/")[0] for summary in summaries]


def test_live_requests_come_first_and_a_reopened_one_is_listed_once(lab, record):
    for number in (1, 3, 4):
        record(number)
    record(1, live=True)
    record(2, live=True, workload="other")
    assert runs(recent(lab.deployment)) == ["r2", "r1", "r4", "r3"]
    assert runs(recent(lab.deployment, limit=3)) == ["r2", "r1", "r4"]
    assert runs(recent(lab.deployment, workload="model", until=START + timedelta(hours=3))) == ["r1", "r3"]


def test_a_damaged_journal_is_listed_as_unreadable(lab, record):
    record(1, live=True)
    key = record(2, live=True).key
    lab.deployment.storage.write(f"{lab.deployment.root}/requests/{key}/journal/00000001.json", b"{")
    assert [summary.state for summary in recent(lab.deployment)] == ["unreadable", "queued"]


def test_only_the_allowed_dags_are_listed_and_the_rest_cost_no_calls(lab, record):
    record(0, dag="mine")
    record(1, dag="mine", live=True)
    for number in range(2, 14):
        record(number, dag=None if number % 3 else "theirs", live=number % 2)
    before = len(lab.cloud.calls)
    assert runs(recent(lab.deployment, allowed={"mine"}, limit=2)) == ["r1", "r0"]
    assert len(lab.cloud.calls) - before == 5
    assert runs(recent(lab.deployment, allowed={"mine", *map(str, range(250))})) == ["r1", "r0"]
    assert recent(lab.deployment, allowed=set()) == []


def test_the_history_keeps_only_a_requests_newest_word_in_whatever_order_it_was_published(lab, record):
    old = record(1, dag="before")
    publish(lab.deployment, old.but(sequence=old.sequence + 1, owner=Owner(kind="airflow", dag_id="after")))
    publish(lab.deployment, old)
    assert [summary.dag_id for summary in history(lab.deployment)] == ["after"]
    assert list(history(lab.deployment, dag_ids={"before"})) == []
    assert list(Overview(lab.deployment).closed(None, 10, "verified")) == []


def test_a_failed_requests_step_comes_from_its_loss_curve_or_else_its_checkpoint(lab):
    lab.workload("model", target_steps=9)
    journal = lab.run("model", overrides="rehearsal.fail_at_step=6\ncheckpoint.every_steps=4")
    assert current_step(lab.deployment, journal) == 5
    assert [summary.step for summary in recent(lab.deployment, steps=True)] == [5]
    lab.deployment.storage.delete(f"{journal.attempts[0].output_uri}/metrics.jsonl")
    assert current_step(lab.deployment, journal) == 4
