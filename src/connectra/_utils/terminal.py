"""Progress bars and remaining-time estimates."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress

from connectra._utils.text import escape_control_characters, format_duration

logger = logging.getLogger(__name__)

MIN_ETA_SECONDS = 10.0  # Shorter estimates are not logged.


@contextmanager
def track_progress(
    label: str, item_count: int, worker_count: int, show_bar: bool
) -> Iterator[Callable[[], None]]:
    """Yield a callback to call once per finished item.

    The remaining time is also logged once, because a batch job's output has no progress bar.
    """
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        refresh_per_second=4,
        speed_estimate_period=3600,
    )
    task = bar.add_task(escape_control_characters(label), total=item_count)
    start_time = time.monotonic()
    finished_count = 0
    # A second item per worker reduces the weight of compilation and loading in the estimate.
    sample_count = 2 * worker_count if item_count > 10 * worker_count else worker_count

    def record_item() -> None:
        nonlocal finished_count
        finished_count += 1
        bar.advance(task)
        if finished_count == sample_count:
            eta = (time.monotonic() - start_time) / sample_count * (item_count - sample_count)
            if eta > MIN_ETA_SECONDS:
                logger.info("%s: about %s remaining.", label, format_duration(eta))

    with bar if show_bar else nullcontext():
        yield record_item
