"""Keeps all of a deployment's workers together under Vertex AI's 60 creates a minute."""

import random
from datetime import datetime, timedelta

from trainops.config.providers import LAUNCHES
from trainops.core.request import Site, digest
from trainops.steps.deployment import Deployment

TOKENS = 55
TOKEN_RETURNS_AFTER = timedelta(seconds=66)
SITES_REMEMBERED_FOR = timedelta(days=30)


def take_token(deployment: Deployment, site: Site) -> datetime | None:
    """None if a job may be created now; otherwise when to ask again. Each token is an object, spent by rewriting it."""
    prefix, now = f"{deployment.root}/pace/{digest(*site)[:16]}/", deployment.now()
    tokens = {token.uri: token for token in deployment.storage.list(prefix)}
    spent = {uri: token.updated + TOKEN_RETURNS_AFTER for uri, token in tokens.items()}
    free = [uri for number in range(TOKENS) if spent.get(uri := f"{prefix}{number:02}", now) <= now]
    for uri in random.sample(free, len(free)):
        generation = tokens[uri].generation if uri in tokens else 0
        if deployment.storage.write(uri, b"", if_generation=generation, metadata=site._asdict()):
            return None
    return random.choice([*spent.values()] or [now]) + timedelta(seconds=1)


def recent_sites(deployment: Deployment) -> set[Site]:
    """Where a job was lately asked for, whatever has become of its launch file."""
    tokens, since = deployment.storage.list(f"{deployment.root}/pace/"), deployment.now() - SITES_REMEMBERED_FOR
    named = (token.metadata for token in tokens if token.updated > since)
    return {Site(*(each.get(name, "") for name in Site._fields)) for each in named if each.get("provider") in LAUNCHES}
