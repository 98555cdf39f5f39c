"""What the steps after verification share: their journal, their locks, and intent before effect."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from trainops.cloud.protocols import Refused, Throttled
from trainops.config.serving import Step
from trainops.core.journal import Journal
from trainops.core.objects import StoredObject
from trainops.core.release.record import Effect, Kind, Merit, Release
from trainops.core.release.standing import outcome
from trainops.core.request import Record, Site, digest
from trainops.core.stored import decode
from trainops.steps.deployment import Deployment, Outrun

if TYPE_CHECKING:
    from trainops.cloud.serving import VertexServing

ALREADY_EXISTS = 6


class Awaited(Record):
    """What a step waits for. It goes on when any of these has ended, or the time has come."""

    why: str
    site: Site | None = None
    operation: str | None = None
    job: str | None = None
    lock: str | None = None
    until: datetime | None = None


class Waiting(Exception):
    def __init__(self, why: str, **what: object) -> None:
        self.awaited = Awaited.model_validate({"why": why, **what})


class Declined(Exception):
    """The step rightly does nothing."""


class Failed(Exception):
    """A verdict: trying again as things are would not help."""


def marker_uri(deployment: Deployment, key: str) -> str:
    """Present from a request's first lock or effect until it has none left, so that the reaper finds it."""
    return f"{deployment.root}/releasing/{key}"


def marked_keys(deployment: Deployment) -> list[str]:
    top = marker_uri(deployment, "")
    return [marker.uri.removeprefix(top) for marker in deployment.storage.list(top)]


def shared_folder(deployment: Deployment) -> str:
    """Beside the deployments' folders, since several may use one model or endpoint."""
    return f"{deployment.home.storage}/trainops/serving"


def lock_holder(deployment: Deployment, lock: StoredObject) -> dict[str, str]:
    """The holder's `request` label, `key` and `step`. The content repeats them, for a restore that drops metadata."""
    with suppress(ValueError, TypeError, KeyError):
        said = lock.metadata or json.loads(deployment.storage.read(lock.uri) or b"")
        return {name: said[name] for name in ("request", "key", "step")}
    return {}


def locks_of(deployment: Deployment, label: str) -> list[tuple[StoredObject, str]]:
    """The locks on aliases and endpoints that a request holds, each with the step that took it."""
    locks = deployment.storage.list(f"{shared_folder(deployment)}/locks/")
    holders = ((lock, lock_holder(deployment, lock)) for lock in locks)
    return [(lock, holder["step"]) for lock, holder in holders if holder.get("request") == label]


@dataclass
class Releaser:
    """One look at a request. A write on top of a stale journal raises Outrun, and the caller begins again."""

    deployment: Deployment
    journal: Journal
    may_create: bool = True
    _apis: "dict[Site, VertexServing]" = field(default_factory=dict)

    @property
    def release(self) -> Release:
        assert self.journal.release
        return self.journal.release

    @property
    def version(self) -> str:
        registered = outcome(self.journal, "register")
        assert registered and registered.resource
        return registered.resource

    @property
    def shared(self) -> str:
        return shared_folder(self.deployment)

    def api(self, site: Site | None = None) -> "VertexServing":
        from trainops.cloud.serving import VertexServing

        if (site := site or self.release.site) not in self._apis:
            self._apis[site] = VertexServing(self.deployment.cloud, site)
        return self._apis[site]

    def reload(self) -> None:
        self.journal = self.deployment.load(self.journal.key, self.journal)

    def confirm(self) -> None:
        """The last look before a call that a second worker may have made needless."""
        if self.deployment.load(self.journal.key, self.journal) is not self.journal:
            raise Outrun

    def save(self, release: Release) -> None:
        self.journal = self.deployment.save(self.journal, self.journal.but(release=release))

    def merge(self, change: Callable[[Release], Release]) -> None:
        """For facts, which stay true whoever else has written."""
        self.journal = self.deployment.update(self.journal, lambda j: j.but(release=j.release and change(j.release)))

    def note(self, effect: Effect, **changes: object) -> Effect:
        self.save(self.release.with_effect(changed := effect.but(**changes)))
        return changed

    def fail(self, effect: Effect, why: str, **changes: object) -> Effect:
        """The first failure stands."""
        first = {} if effect.failure else {"failure": why, "failed_in_round": self.release.round}
        return self.note(effect, **first, **changes)

    def mark(self) -> None:
        if not self.may_create:
            raise Waiting("its own run to go on", until=self.deployment.now())
        self.deployment.storage.write(marker_uri(self.deployment, self.journal.key), b"")

    def intend(self, kind: Kind, goal: str, parent: str, **fields: object) -> Effect:
        """Only the writer that gets this back may send the call. A lost intent's label is used again."""
        effects = self.release.effects
        turn = sum(effect.kind == kind and not effect.lost for effect in effects)
        label = goal if kind == "version" else digest(goal, str(turn))
        known = {"kind": kind, "number": len(effects), "goal": goal, "label": label, "parent": parent}
        now = self.deployment.now()
        return self.note(Effect.model_validate(known | fields | {"site": self.release.site, "intended_at": now}))

    def send(self, effect: Effect, answer: str, call: Callable[[float], str]) -> None:
        """Calls once, within a deadline well inside the settling time, and stores the reply in the field `answer`."""
        deadline = effect.intended_at + self.journal.request.timing.settle / 2
        changes: dict[str, object] = {"ended": True}
        throttled: Throttled | None = None
        try:
            if (seconds := (deadline - self.deployment.now()).total_seconds()) > 0:
                changes = {answer: call(seconds)}
        except Throttled as error:
            throttled = error
        except Refused as error:
            changes |= {"failure": f"Vertex AI refused it: {error}", "failed_in_round": self.release.round}

        def record(release: Release) -> Release:
            current = release.effects[effect.number]
            return release if current.ended or current.resource else release.with_effect(current.but(**changes))

        self.merge(record)
        if throttled:
            raise throttled

    def settle(
        self,
        effect: Effect,
        find: Callable[[], str | None],
        *,
        busy: Callable[[], bool] = lambda: False,
        made: Callable[[dict[str, Any]], str] = str,
    ) -> Effect:
        """The effect with its resource, or ended without one. `made` reads the resource from an operation's reply."""
        if effect.resource:
            return effect
        if effect.operation and (operation := self.api(effect.site).get(effect.operation)):
            if not operation.get("done"):
                raise Waiting(f"Vertex AI to make the {effect.kind}", site=effect.site, operation=effect.operation)
            if "error" not in operation:
                return self.note(effect, resource=made(operation["response"]))
            if operation["error"].get("code") == ALREADY_EXISTS:
                return self.note(effect, ended=True)
            # A deployment that failed may still be on its endpoint, and on the bill.
            left = find() if effect.kind == "deployment" else None
            why = f"Vertex AI could not make it: {operation['error'].get('message')}"
            return self.fail(effect, why, resource=left, ended=not left)
        # In this order: what was not running before the search, and is not found by it, does not exist.
        now, settle = self.deployment.now(), self.journal.request.timing.settle
        running = busy()
        if not running and (found := find()):
            return self.note(effect, resource=found)
        if running or now < effect.intended_at + settle:
            raise Waiting(f"word of whether the {effect.kind} was made", until=now + settle / 12)
        return self.note(effect, ended=True)

    def ensure(self, purpose: str, is_so: Callable[[], object], start: Callable[[], str], site: Site) -> None:
        """Sees through an operation that is safe to repeat."""
        while not is_so():
            if not (name := self.release.operations.get(purpose)):
                started = {purpose: start()}
                self.merge(lambda release: release.but(operations=release.operations | started))  # noqa: B023
                continue
            operation = self.api(site).get(name) or {"done": True}
            if not operation.get("done"):
                raise Waiting(f"Vertex AI to {purpose}", site=site, operation=name)
            others = {other: value for other, value in self.release.operations.items() if other != purpose}
            self.save(self.release.but(operations=others))
            if "error" in operation and not is_so():
                raise Refused(f"Vertex AI could not {purpose}: {operation['error'].get('message')}")

    def lock(self, step: Step, name: str) -> None:
        """Never expires. It is written anew each time, so that a stale `unlock` misses it."""
        storage, site = self.deployment.storage, self.release.site
        uri, me = f"{self.shared}/locks/{site.project}/{site.region}/{name}", self.journal.request.label
        self.mark()
        held = storage.get(uri)
        other = lock_holder(self.deployment, held) if held else {}
        if not held or other.get("request") == me:
            holder = {"request": me, "key": self.journal.key, "step": step}
            content = json.dumps(holder).encode()
            if storage.write(uri, content, if_generation=held.generation if held else 0, metadata=holder):
                return self.confirm()
            raise Outrun
        why = f"the lock on {name}, which names no holder (if no request is changing it, delete {uri})"
        if key := other.get("key"):
            why = f"{key}, which is changing {name} (if it was abandoned: trainops cancel {key})"
        raise Waiting(why, lock=uri, until=self.deployment.now() + self.journal.request.timing.doubt)

    def unlock(self) -> None:
        """Frees the locks that the journal, read after them, shows to be needless."""
        storage, held = self.deployment.storage, locks_of(self.deployment, self.journal.request.label)
        self.reload()
        deploying = any(effect.kind == "deployment" for effect in self.release.unended)
        for lock, taken_by in held:
            step: Step = "deploy" if taken_by == "deploy" else "promote"
            if (self.release.stop or outcome(self.journal, step)) and not (deploying and step == "deploy"):
                storage.delete(lock.uri, if_generation=lock.generation)

    def merit_uri(self, version: str) -> str:
        """Vertex names the project by its number in replies, so ours is taken from the settings."""
        site = self.release.site
        return f"{self.shared}/versions/{site.project}/{site.region}/{version.rsplit('/', 1)[-1]}.json"

    def merit(self, version: str) -> Merit | None:
        """None if the version has no record, or a damaged one."""
        with suppress(ValueError):
            return decode(Merit, self.deployment.storage.read(self.merit_uri(version)) or b"")
        return None

    @property
    def own_merit(self) -> Merit:
        assert self.journal.verification
        return Merit(key=self.journal.key, as_of=self.release.as_of, metrics=self.journal.verification.metrics)

    def yield_to_newer(self, what: str, as_of: datetime) -> None:
        if as_of > self.release.as_of and not self.release.settings.replace_newer:
            theirs, ours = (f"{each.astimezone(UTC):%Y-%m-%d %H:%M}" for each in (as_of, self.release.as_of))
            raise Declined(
                f"{what} is of {theirs} UTC, and this request of {ours}. "
                "To replace a newer model, set after_verify.replace_newer."
            )
