"""The lock on a run and the GPU slots: generation-matched objects that never expire by time."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, lru_cache

from trainops.core.journal import Journal
from trainops.core.objects import StoredObject
from trainops.core.request import digest
from trainops.steps.deployment import Deployment, poll_seconds

SLOT_KEPT_FOR = timedelta(minutes=3)
"""How long a free slot is kept for each request ahead in the queue, which may belong to a paused DAG."""
LEASE_POLLS = 15
"""A terminal's place in the queue counts for this many poll intervals after it was renewed, since it may have died."""
SHORTEST_LEASE_SECONDS = 5

Slot = tuple[str, StoredObject | None]
"""An address, and the object there if the slot has ever been taken."""


@dataclass(frozen=True)
class Holder:
    key: str
    revision: int


def holder_of(stored: StoredObject | None) -> Holder | None:
    if stored and (key := stored.metadata.get("key")) and (revision := stored.metadata.get("revision", "")).isdecimal():
        return Holder(key, int(revision))
    return None


def is_slot(deployment: Deployment, stored: StoredObject) -> bool:
    return stored.uri.startswith(f"{deployment.root}/gate/slots/")


def has_lost_its_holder(deployment: Deployment, stored: StoredObject | None) -> bool:
    """Whether it is held and does not say by whom, as after a restore without metadata. A free slot is empty."""
    if not stored or holder_of(stored) or stored.uri == _limit_uri(deployment) or stored.uri.endswith("/"):
        return False
    return bool(stored.size) or not is_slot(deployment, stored)


def held_objects(deployment: Deployment) -> list[StoredObject]:
    """Every lock, slot and place in the queue that is held."""
    listed = (each for folder in ("gate", "locks") for each in deployment.storage.list(f"{deployment.root}/{folder}/"))
    return [stored for stored in listed if holder_of(stored) or has_lost_its_holder(deployment, stored)]


def lock_uri(deployment: Deployment, run_id: str) -> str:
    return f"{deployment.root}/locks/{run_id}"


def _limit_uri(deployment: Deployment) -> str:
    return f"{deployment.root}/gate/limit"


def _number_in(stored: StoredObject | None, name: str) -> int | None:
    text = stored.metadata.get(name, "") if stored else ""
    return int(text) if text.isdecimal() else None


def state_limit(deployment: Deployment, slots: int | None) -> None:
    """Tells waiting requests of an edited `gpu_slots`. Only Airflow does, since a terminal's files may be stale."""
    stored = deployment.storage.get(uri := _limit_uri(deployment))
    # No limit is written as 0, so that lost metadata does not read as no limit.
    if (stored or slots) and _number_in(stored, "slots") != (slots or 0):
        metadata = {"slots": str(slots or 0)}
        deployment.storage.write(uri, b"", if_generation=stored.generation if stored else 0, metadata=metadata)


def release(deployment: Deployment, stored: StoredObject) -> None:
    """A slot is emptied and not deleted, so that its age says how long it has been free."""
    if is_slot(deployment, stored):
        deployment.storage.write(stored.uri, b"", if_generation=stored.generation)
    else:
        deployment.storage.delete(stored.uri, if_generation=stored.generation)


def has_lapsed(deployment: Deployment, place: StoredObject, share: float = 1) -> bool:
    """Whether this share of a place's lease has passed. Only a terminal's place has one."""
    lease = _number_in(place, "lease")
    return bool(lease and deployment.storage.now() >= place.updated + timedelta(seconds=lease * share))


@lru_cache(maxsize=4096)
def _place(key: str, occasion: str, opened_at: datetime) -> str:
    """A name that sorts as the queue does. The triggerer asks for every waiter's at every poll."""
    urgency = {"scheduled": 0, "backfill": 2}.get(occasion, 1)
    return f"{urgency}-{opened_at:%Y%m%dT%H%M%S%f}-{digest(key)[:16]}"


class Slots:
    """One listing of the GPU slots and their queue, indexed so that any number of requests can share it."""

    def __init__(self, deployment: Deployment, listing: list[StoredObject]) -> None:
        self.prefix = f"{deployment.root}/gate/"
        self.stated = next((s for s in listing if s.uri == _limit_uri(deployment) and "slots" in s.metadata), None)
        self.existing = {stored.uri: stored for stored in listing if is_slot(deployment, stored)}
        self.held = [s for s in self.existing.values() if holder_of(s) or has_lost_its_holder(deployment, s)]
        self.places = {stored.uri: stored for stored in listing if stored.uri.startswith(f"{self.prefix}queue/")}
        self.waiting = [uri for uri, place in self.places.items() if not has_lapsed(deployment, place)]
        self.by_key: dict[str, list[StoredObject]] = defaultdict(list)
        for stored in listing:
            self.by_key[stored.metadata.get("key", "")].append(stored)
        self.free = cache(self._free)

    def slot(self, number: int) -> Slot:
        return (uri := f"{self.prefix}slots/{number:05}"), self.existing.get(uri)

    def _free(self, limit: int) -> list[Slot]:
        held = {stored.uri for stored in self.held}
        return [slot for slot in map(self.slot, range(limit)) if slot[0] not in held][: max(0, limit - len(held))]


class GateView:
    """The locks and slots, each read when it is first needed and then remembered."""

    def __init__(self, deployment: Deployment) -> None:
        storage = deployment.storage
        self.lock = cache(lambda run_id: storage.get(lock_uri(deployment, run_id)))
        self.slots = cache(lambda: Slots(deployment, list(storage.list(f"{deployment.root}/gate/"))))
        self.no_slots = Slots(deployment, [])


class Gate:
    """One look at the gate on behalf of one request."""

    def __init__(self, deployment: Deployment, journal: Journal, view: GateView | None = None) -> None:
        self.deployment, self.journal, self._view = deployment, journal, view or GateView(deployment)
        self.me = Holder(journal.key, journal.revision)
        self.place = f"{deployment.root}/gate/queue/{_place(journal.key, journal.request.occasion, journal.opened_at)}"

    @property
    def lock(self) -> StoredObject | None:
        return self._view.lock(self.journal.request.run_id)

    @property
    def slots(self) -> Slots:
        return self._view.slots() if self.journal.request.gpu_slots else self._view.no_slots

    @property
    def limit(self) -> int | None:
        """What Airflow stated last, unless a terminal has read its own files since."""
        stated, journal = self.slots.stated, self.journal
        if stated and (journal.owner.kind == "airflow" or stated.updated > journal.opened_at):
            return _number_in(stated, "slots")
        return journal.request.gpu_slots

    @property
    def queued(self) -> bool:
        return self.place in self.slots.places

    @property
    def ahead(self) -> list[StoredObject]:
        """The places of the other requests that go first."""
        places = (self.slots.places[uri] for uri in self.slots.waiting[: bisect_left(self.slots.waiting, self.place)])
        return [place for place in places if place.metadata.get("key") != self.me.key]

    def is_mine(self, stored: StoredObject | None) -> bool:
        """Held for this revision, or left by an earlier one."""
        holder = holder_of(stored)
        return bool(holder and holder.key == self.me.key and holder.revision <= self.me.revision)

    @property
    def lock_is_free(self) -> bool:
        return self.lock is None or self.is_mine(self.lock)

    @property
    def holds_lock(self) -> bool:
        return holder_of(self.lock) == self.me

    def take_lock(self) -> bool:
        return self.lock_is_free and self._take(lock_uri(self.deployment, self.journal.request.run_id), self.lock)

    def open_slots(self) -> list[Slot]:
        """The slots that this request may take now, the one to try first at the front."""
        slots = self.slots
        own = (stored for stored in slots.by_key.get(self.me.key, ()) if stored.uri in slots.existing)
        if mine := [(stored.uri, stored) for stored in own if self.is_mine(stored)]:
            return [*mine]
        if not (free := slots.free(self.limit or 0)):
            return []
        ahead = bisect_left(slots.waiting, self.place)
        if ahead < len(free):
            return free[ahead:]
        kept_since = self.deployment.now() - SLOT_KEPT_FOR * (ahead - len(free) + 1)
        # A slot that was never taken has been free since the limit was raised.
        raised = slots.stated or slots.places[slots.waiting[0]]
        return [(uri, stored) for uri, stored in free if (stored or raised).updated <= kept_since]

    def take_slot(self) -> bool:
        """Joins the queue if there is none to take."""
        if taken := not self.limit or any(self._take(uri, stored) for uri, stored in self.open_slots()):
            self.leave_queue()
        else:
            self.stay_in_queue()
        return taken

    def stay_in_queue(self) -> None:
        """Takes this request's place, or renews it once a third of its lease has passed."""
        place, lease = self.slots.places.get(self.place), None
        if self.journal.owner.kind != "airflow":
            lease = max(SHORTEST_LEASE_SECONDS, round(LEASE_POLLS * poll_seconds()))
        if not place or _number_in(place, "lease") != lease or has_lapsed(self.deployment, place, 1 / 3):
            self._write(self.place, place, **({"lease": str(lease)} if lease else {}))
        self._leave_old_places()

    def leave_queue(self) -> None:
        if self.queued:
            self.deployment.storage.delete(self.place)
        self._leave_old_places()

    def _leave_old_places(self) -> None:
        """A request whose journal was lost and opened again must not wait behind itself."""
        for stored in self.slots.by_key.get(self.me.key, ()):
            if stored.uri in self.slots.places and stored.uri < self.place:
                release(self.deployment, stored)

    def reclaim(self) -> bool:
        """For a request that is past the gate: takes back a lock or slot that the bucket has lost. True if it did."""
        deployment, slots = self.deployment, self.slots
        lost: list[Slot] = []
        if not self.lock or has_lost_its_holder(deployment, self.lock):
            lost.append((lock_uri(deployment, self.journal.request.run_id), self.lock))
        if self.limit and not any(stored.uri in slots.existing for stored in slots.by_key.get(self.me.key, ())):
            nameless: list[Slot] = [(s.uri, s) for s in slots.held if has_lost_its_holder(deployment, s)]
            # Its job uses a GPU whatever the limit, so it takes a slot beyond the limit if it must.
            lost.append((nameless or slots.free(len(slots.held) + 1))[0])
        return sum(self._take(*each) for each in lost) > 0

    def _take(self, uri: str, stored: StoredObject | None) -> bool:
        if holder_of(stored) == self.me or self._write(uri, stored):
            return True
        return holder_of(self.deployment.storage.get(uri)) == self.me  # A retry may have met its own write.

    def _write(self, uri: str, stored: StoredObject | None, **more: str) -> bool:
        """The content only makes a held slot look held when its metadata is lost."""
        metadata = {"key": self.me.key, "revision": str(self.me.revision), **more}
        generation = stored.generation if stored else 0
        return self.deployment.storage.write(uri, self.me.key.encode(), if_generation=generation, metadata=metadata)

    def leave_slot(self) -> None:
        """Frees its slot and its place in the queue. Only for a revision that is over."""
        for stored in filter(self.is_mine, self.slots.by_key.get(self.me.key, ())):
            release(self.deployment, stored)

    def leave(self) -> None:
        """Only for a revision that is over and published."""
        self.leave_slot()
        if self.lock and self.is_mine(self.lock):
            release(self.deployment, self.lock)
