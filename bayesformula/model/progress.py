"""The progress bar of long computations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(wanted: bool | None, description: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """A function of the steps newly done and those now planned.

    By default the bar shows once work has lasted two seconds, in a terminal or notebook only.
    """
    from tqdm.auto import tqdm

    disable = None if wanted is None else not wanted
    with tqdm(desc=description, unit=unit, disable=disable, delay=0 if wanted else 2, leave=False) as bar:

        def advance(done: int, planned: int) -> None:
            bar.total = planned
            bar.update(done)

        yield advance
