"""Ends the steps after verification of a request whose journal is lost."""

from collections.abc import Iterable

from trainops.core.console import job_id
from trainops.core.job_body import REQUEST_LABEL
from trainops.core.request import Site, request_label
from trainops.steps.deployment import Deployment
from trainops.steps.release.predict import has_ended
from trainops.steps.release.releaser import locks_of, marker_uri


def abandon_release(deployment: Deployment, key: str, sites: Iterable[Site]) -> list[str]:
    """Cancels its batch jobs and frees its locks. Returns a line for each thing that it did.

    A deployed model is left as it is, since nothing says any more which traffic to restore.
    """
    storage, label = deployment.storage, request_label(deployment.home, key)
    if not (marker := storage.get(marker_uri(deployment, key))):
        return []
    from trainops.cloud.serving import VertexServing

    done = []
    for project, region in sorted({(site.project, site.region) for site in sites}):
        api = VertexServing(deployment.cloud, Site("vertex_ai", project, region))
        for job in api.batches(REQUEST_LABEL, label):
            if not has_ended(job):
                api.cancel_batch(job["name"])
                done.append(f"Cancelled the batch prediction {job_id(job['name'])}.")
    for lock, _ in locks_of(deployment, label):
        storage.delete(lock.uri, if_generation=lock.generation)
        name = "/".join(lock.uri.split("/")[-2:])
        done.append(f"Freed its lock on {name}. Check which model that now serves.")
    storage.delete(marker.uri, if_generation=marker.generation)
    return done or ["Ended its steps after verification."]
