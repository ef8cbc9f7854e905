"""A bar for slow work, where somebody may be watching."""

import sys
from collections.abc import Callable, Iterable, Iterator

from tqdm import tqdm

_QUIET_SECONDS = 1.5


def with_bar[T](
    parts: Iterable[T], label: str, total: int, size: Callable[[T], int]
) -> Iterator[T]:
    """Pass on the `parts`, each of which completes `size(part)` of the `total`."""
    if sys.stderr is None or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield from parts
        return
    with tqdm(desc=label, total=total, delay=_QUIET_SECONDS, leave=False, unit_scale=True) as bar:
        for part in parts:
            yield part
            bar.update(size(part))
