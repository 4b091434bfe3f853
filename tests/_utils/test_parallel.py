import logging
import threading

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from connectra import InputError
from connectra._utils.checkpoints import Checkpoints
from connectra._utils.memory import get_memory_limit, require_memory
from connectra._utils.parallel import FAILED, Runner, allow_threads, map_blocks
from connectra._utils.random_streams import create_replicate_rng

EXECUTED_ITEMS = []
FAILING_ITEMS = set()
BARRIER = threading.Barrier(2, timeout=30)


@pytest.fixture(autouse=True)
def reset_state():
    EXECUTED_ITEMS.clear()
    FAILING_ITEMS.clear()


def draw_sample(shared, item):
    if item in FAILING_ITEMS:
        raise RuntimeError("broken")
    EXECUTED_ITEMS.append(item)
    return {"x": shared["data"] @ create_replicate_rng(shared["seed"], "draw", item).normal(size=3)}


def report_failure(shared, item):
    EXECUTED_ITEMS.append(item)
    return {FAILED: np.array("the file is locked")}


def get_blas_thread_counts(shared, item):
    BARRIER.wait()
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {"blas": np.array(pools)}


def run_draws(runner, data=None, seed=0, items=range(6)):
    shared = {"data": np.eye(3) if data is None else data, "seed": seed}
    return np.array(
        [result["x"] for result in runner.map(draw_sample, shared, items, label="Draws")]
    )


def test_map_preserves_order_for_any_job_count():
    expected = [create_replicate_rng(0, "draw", item).normal(size=3) for item in range(6)]
    for count in (1, 4, None, -1):
        np.testing.assert_array_equal(run_draws(Runner(count)), expected)


def test_map_runs_items_concurrently_with_one_blas_thread():
    with threadpool_limits(2, user_api="blas"):
        results = Runner(2).map(get_blas_thread_counts, None, range(2), label="")
    for result in results:
        assert set(result["blas"]) <= {1}


def test_restart_runs_only_unfinished_items(tmp_path, caplog):
    expected = run_draws(Runner(1))
    run_draws(Runner(1, checkpoints=tmp_path), items=[0, 2, 3])
    EXECUTED_ITEMS.clear()
    caplog.set_level(logging.INFO, "connectra")
    np.testing.assert_array_equal(run_draws(Runner(2, checkpoints=tmp_path)), expected)
    assert sorted(EXECUTED_ITEMS) == [1, 4, 5]
    assert caplog.messages == ["Draws: resuming, with 3 of 6 already done."]


def test_task_error_propagates():
    FAILING_ITEMS.add(5)
    with pytest.raises(RuntimeError, match="broken"):
        run_draws(Runner(2))


@pytest.mark.parametrize("change", [{"seed": 1}, {"data": np.diag([1, 1, 1 + 1e-15])}])
def test_checkpoints_are_invalidated_by_changed_data(tmp_path, change):
    run_draws(Runner(1, checkpoints=tmp_path))
    run_draws(Runner(1, checkpoints=tmp_path), **change)
    assert len(EXECUTED_ITEMS) == 12


@pytest.mark.parametrize(
    ("length", "suffix", "lost_count"),
    [
        (0, b"", 6),
        (10, b"", 6),
        (-30, b"", 1),
        (-8, bytes(8), 1),
        (None, bytes(99), 0),
        (None, b"\xff" * 99, 0),
    ],
    ids=["empty", "partial header", "partial record", "changed value", "zeros", "huge size"],
)
def test_corrupt_checkpoint_is_recomputed_once(tmp_path, length, suffix, lost_count):
    expected = run_draws(Runner(1, checkpoints=tmp_path))
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:length] + suffix)
    for _ in range(2):
        np.testing.assert_array_equal(run_draws(Runner(1, checkpoints=tmp_path)), expected)
    assert len(EXECUTED_ITEMS) == 6 + lost_count


def test_checkpoint_preserves_names_types_and_memory_order(tmp_path):
    expected = {"a/b": np.ones((2, 3), "f4", order="F"), "é": np.array("x"), "c": np.arange(0)}
    Checkpoints(tmp_path, "job").save("item", expected)
    ((index, actual),) = Checkpoints(tmp_path, "job").iter_results(["other", "item"])
    assert (index, list(actual)) == (1, list(expected))
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)
    assert actual["a/b"].flags.f_contiguous


def test_checkpoints_are_invalidated_by_changed_source(tmp_path, monkeypatch):
    run_draws(Runner(1, checkpoints=tmp_path))
    monkeypatch.setattr("connectra._utils.checkpoints.get_source_digest", lambda: "another build")
    run_draws(Runner(1, checkpoints=tmp_path))
    assert len(EXECUTED_ITEMS) == 12


def test_failed_item_is_not_checkpointed(tmp_path):
    for _ in range(2):
        Runner(1, checkpoints=tmp_path).map(report_failure, None, [0], label="")
    assert EXECUTED_ITEMS == [0, 0]


def test_random_streams_are_distinct():
    keys = [(0, "a", 0), (0, "a", 1), (0, "b", 0), (1, "a", 0), (0, "a")]
    assert len({create_replicate_rng(*key).random() for key in keys}) == len(keys)


def test_invalid_jobs_and_seed_name_the_parameter():
    with pytest.raises(InputError, match="`jobs` must be at least 1, got 0"):
        Runner(0)
    with pytest.raises(InputError, match=r"`seed` must be .* got -1"):
        create_replicate_rng(-1)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/slurm/job", "slurm/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_memory_limit_respects_cgroup(tmp_path, line, file):
    (tmp_path / "membership").write_text(line + "\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert get_memory_limit(tmp_path / "membership", tmp_path) == 123456


def test_require_memory_logs_large_and_rejects_excessive_requests(monkeypatch, caplog):
    monkeypatch.setattr("connectra._utils.memory.get_memory_limit", lambda: 20e9)
    caplog.set_level(logging.INFO, "connectra")
    require_memory(1e6, "A small fit", "")
    require_memory(2.5e9, "The fit", "")
    assert caplog.messages == ["The fit needs about 2.5 GB of memory."]
    with pytest.raises(InputError, match=r"The fit needs about 30.0 GB .* Use SLOPE\.$"):
        require_memory(30e9, "The fit", "Use SLOPE.")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="the limit is not enforced")
def test_address_space_limit_is_honoured(monkeypatch):
    limit = psutil.Process().memory_info().vms + 500_000_000
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit, psutil.RLIM_INFINITY))
    require_memory(4e8, "The fit", "")
    with pytest.raises(InputError, match=r"0\.6 GB of memory, but 0\.5 GB is available"):
        require_memory(6e8, "The fit", "")


def test_blocks_use_threads_only_for_a_large_array_within_a_budget():
    def collect_thread_ids(shape):
        return set(map_blocks(lambda _: threading.get_ident(), [slice(0, 1), slice(1, 2)], shape))

    assert collect_thread_ids((2**15, 2**15)) == {threading.get_ident()}
    with allow_threads(2):
        assert collect_thread_ids((2, 2)) == {threading.get_ident()}
        arrivals = map_blocks(lambda _: BARRIER.wait(), [slice(0, 1), slice(1, 2)], (2**15, 2**15))
    assert sorted(arrivals) == [0, 1]
