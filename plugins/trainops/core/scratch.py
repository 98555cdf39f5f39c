"""Which of an attempt's objects cleanup may delete."""

from collections.abc import Callable, Iterator

from trainops.core.journal import Journal
from trainops.core.objects import path_pattern
from trainops.core.request import Request


def scratch_is_due(journal: Journal) -> bool:
    """Only a verification that passed shows which files are the result, and it shows that once."""
    return bool(journal.request.scratch) and journal.verified and not journal.scratch_removed


def scratch_test(journal: Journal) -> Callable[[str, str], bool]:
    """Returns a test of an output folder and a path in it. A manifest's files are for the caller to keep.

    However wide a scratch pattern is, it never takes a checkpoint, or a file or output that a rule names.
    """
    request, results = journal.request, journal.verification and journal.verification.results
    scratch = [path_pattern(template) for template in request.scratch]
    kept = [path_pattern(template) for template in _kept(request)]
    named = request.rules.outputs if request.rules else ()
    outputs = (
        tuple(f"{uri.rstrip('/')}/" for name, uri in results.addresses.items() if name in named) if results else ()
    )

    def is_scratch(folder: str, path: str) -> bool:
        if not any(pattern.fullmatch(path) for pattern in scratch):
            return False
        return not (any(pattern.fullmatch(path) for pattern in kept) or f"{folder}/{path}/".startswith(outputs))

    return is_scratch


def _kept(request: Request) -> Iterator[str]:
    if layout := request.trainer.checkpoints:
        yield from filter(None, (layout.path, layout.complete, layout.step_from and layout.step_from.file))
    if rules := request.rules:
        yield from (*rules.required, *rules.files_read)
        if rules.manifest:
            yield rules.manifest.file
