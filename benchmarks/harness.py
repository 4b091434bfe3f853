"""Time a feature through Python and through the command, beside its peer, in one run."""

import contextlib
import gc
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import cloudpickle
import psutil
from threadpoolctl import ThreadpoolController

MAX_REPEATED_SECONDS = 2.0  # A longer call is not repeated further.
HEADER = (
    "| feature | input | Python | peak memory | command | peak memory | peer | its time "
    "| ratio |\n|---|---|--:|--:|--:|--:|---|--:|--:|"
)
_RUN_PICKLED_CALL = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))()"


@dataclass(frozen=True)
class Case:
    """`call` and `peer` do the same job, and `command` (after `connectra`) does it from files.

    "{out}" in the command stands for a new output directory. `peer_scale` multiplies the time of a
    peer that does a fraction of the job. A peer that cannot be installed is its stated seconds.
    A feature that no library has is timed without a peer. `repeats` is the largest number of runs
    after the first; 0 suits a long call whose imports an earlier case has paid for.
    """

    feature: str
    size: str
    call: Callable[[], object]
    peer_name: str = ""
    peer: Callable[[], object] | float = 0.0
    command: Sequence[object] | None = None
    peer_scale: float = 1.0
    repeats: int = 3


def measure_case(case: Case) -> str:
    """Return the table row of `case`.

    Each time is the minimum over runs. The two sides alternate, so both see the same load.
    """
    gc.collect()
    seconds, peer_seconds = _time_call(case.call), case.peer
    if callable(case.peer):
        peer_seconds, peer_call = _select_peer_thread_count(case.peer)
    for repeat in range(case.repeats):
        # The first call may include imports and compilation, so a second one is always timed.
        if not repeat or seconds < MAX_REPEATED_SECONDS:
            seconds = min(seconds, _time_call(case.call))
        if callable(case.peer) and peer_seconds < MAX_REPEATED_SECONDS:
            peer_seconds = min(peer_seconds, _time_call(peer_call))
    peer_seconds *= case.peer_scale
    cells = [case.feature, case.size, _format_seconds(seconds)]
    cells += [_format_bytes(_measure_peak_memory(case.call))]
    if case.command:
        command_seconds, peak_bytes = time_command(case.command)
        cells += [_format_seconds(command_seconds), _format_bytes(peak_bytes)]
    else:
        cells += ["", ""]
    if ratio := peer_seconds / seconds:
        cells += [case.peer_name, _format_seconds(peer_seconds)]
        cells += [f"{ratio:,.0f}" if ratio > 20 else f"{ratio:.1f}"]
    else:
        cells += ["", "", ""]
    return f"| {' | '.join(cells)} |"


def time_command(arguments: Sequence[object]) -> tuple[float, int]:
    """Return the seconds and the peak resident bytes of one run of `connectra`."""
    with tempfile.TemporaryDirectory() as directory:
        output = str(Path(directory, "out"))
        return _run_python("-m", "connectra", *(str(x).replace("{out}", output) for x in arguments))


def _select_peer_thread_count(peer: Callable[[], object]) -> tuple[float, Callable[[], object]]:
    """Return the faster of one BLAS thread and all. nilearn can be ten times as fast on one."""
    single_threaded = ThreadpoolController().wrap(limits=1, user_api="blas")(lambda: peer())
    timings = [(_time_call(call), call) for call in (single_threaded, peer)]
    return min(timings, key=lambda timing: timing[0])


def _measure_peak_memory(call: Callable[[], object]) -> int:
    """Return the peak resident bytes of a fresh process that runs `call` on its pickled inputs."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "call.pickle")
        path.write_bytes(cloudpickle.dumps(call))
        return _run_python("-c", _RUN_PICKLED_CALL, str(path))[1]


def _run_python(*arguments: str) -> tuple[float, int]:
    start_time, peak_bytes = perf_counter(), 0
    child = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    while child.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak_bytes = max(peak_bytes, child.memory_info().rss)
            child.wait(0.01)
    if child.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} exited with status {child.returncode}")
    return perf_counter() - start_time, peak_bytes


def _time_call(call: Callable[[], object]) -> float:
    start_time = perf_counter()
    call()
    return perf_counter() - start_time


def _format_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def _format_bytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
