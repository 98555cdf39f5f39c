"""Where a deployment's jobs may be."""

from contextlib import suppress

from trainops.config.problems import InvalidInput
from trainops.config.project import Project
from trainops.core.request import Site


def configured_sites(project: Project) -> set[Site]:
    sites = set()
    for path in project.files("launch"):
        with suppress(InvalidInput):
            sites.add(Site.of(project.launch_file(path).launch))
    for path in project.files("workloads"):
        with suppress(InvalidInput):
            sites.update(Site.of(file.launch) for file in project.workload(path).launch_files)
    return sites
