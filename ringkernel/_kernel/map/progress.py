"""How far a `map` or a `broadcast` has come, and which of its messages have failed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Literal

from ..._core.errors import HandlerError

Progress = bool | Callable[[int], object] | None
Report = Callable[[int], object]  # Takes the count of finished messages.


class Score:
    def __init__(self) -> None:
        self.accepted = 0
        self._failed = 0
        self._first: tuple[int, HandlerError] | None = None

    def add_failures(self, count: int, index: int, error: HandlerError) -> None:
        """`index` and `error` are those of the first of them."""
        self._failed += count
        if not self._first or index < self._first[0]:
            self._first = index, error

    @contextlib.contextmanager
    def keeping(
        self, total: int, place: Literal["index", "instance"], progress: Progress
    ) -> Iterator[Report]:
        """For around the sending. At the end it raises if any message has failed."""
        try:
            with _reporter(progress, total) as report:
                yield report
        except BaseException as error:
            error.add_note(f"{self.accepted:,} of its {total:,} messages had been accepted")
            raise
        if self._first:
            index, first = self._first
            others = f", as did {self._failed - 1:,} more" * (self._failed > 1)
            raise HandlerError(f"{first}, at {place} {index:,}{others}", first.code, index)


@contextlib.contextmanager
def _reporter(progress: Progress, total: int) -> Iterator[Report]:
    if progress is not True:
        if progress and not callable(progress):
            raise TypeError(f"progress must be a bool or a function, not {progress!r}")
        yield progress or (lambda _: None)
        return
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("a progress bar needs tqdm: install the `progress` extra") from None
    with tqdm(total=total, unit=" messages", unit_scale=True) as bar:
        yield lambda finished: bar.update(finished - bar.n)
