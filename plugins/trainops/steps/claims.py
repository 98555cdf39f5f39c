"""Attempt ids are claimed create-only within their run, so that no two attempts share an output folder."""

from trainops.core.request import Request
from trainops.steps.deployment import Deployment
from trainops.steps.observe import has_objects


def _uri(request: Request, attempt_id: str) -> str:
    return f"{request.home.storage}/trainops/claims/{request.run_id}/{attempt_id}"


def _claimant(request: Request) -> bytes:
    return f"request {request.key} of deployment {request.home.deployment}".encode()


def taken_by(deployment: Deployment, request: Request, attempt_id: str) -> str | None:
    """Who else has this id. A folder that something other than trainops has filled counts too."""
    if claimant := deployment.storage.read(_uri(request, attempt_id)):
        return None if claimant == _claimant(request) else claimant.decode(errors="replace")
    folder = request.output_uri(attempt_id)
    return f"the objects in {folder}" if has_objects(deployment, folder) else None


def reserve(deployment: Deployment, request: Request, attempt_id: str) -> bool:
    """Whether the id is now this request's. It may have been before, under a journal that is lost."""
    written = deployment.storage.write(uri := _uri(request, attempt_id), _claimant(request), if_generation=0)
    return written or deployment.storage.read(uri) == _claimant(request)


def claim(deployment: Deployment, request: Request, attempt_id: str) -> bool:
    """As `reserve`, for a new attempt, whose folder must be empty."""
    return not has_objects(deployment, request.output_uri(attempt_id)) and reserve(deployment, request, attempt_id)
