"""Says cheaply whether a request that was turned away at admission must go on waiting. Changes nothing."""

from functools import cache

from trainops.core.journal import Journal
from trainops.steps.deployment import Deployment
from trainops.steps.gate import Gate, GateView
from trainops.steps.index import live_requests
from trainops.steps.order import goes_after


class WaitingLine:
    """One look at the bucket. Each listing is read and parsed once, however many requests are asked about."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._view = deployment, GateView(deployment)
        self._live = cache(lambda run_id: {live.key: live for live in live_requests(deployment, run_id)})

    def gate(self, journal: Journal) -> Gate:
        return Gate(self._deployment, journal, self._view)

    def blocks(self, journal: Journal) -> bool:
        """Whether `admit` would turn the request away."""
        gate = self.gate(journal)
        return waits_for_a_slot(gate) if gate.queued else self.waits_for_its_run(gate)

    def waits_for_its_run(self, gate: Gate) -> bool:
        """For its turn or the run's lock. A request that was cancelled is no longer live, and waits for nothing."""
        live = self._live(gate.journal.request.run_id)
        return gate.journal.key in live and (any(goes_after(gate.journal, live.values())) or not gate.lock_is_free)


def waits_for_a_slot(gate: Gate) -> bool:
    return gate.queued and bool(gate.limit) and not gate.open_slots()
