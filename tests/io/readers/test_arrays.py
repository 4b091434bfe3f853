import ast
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from connectra.io.readers.arrays import read_npy


def test_concurrent_reads_survive_thread_switches_in_the_header_parser(tmp_path):
    expected = np.arange(6.0).reshape(2, 3)
    np.save(tmp_path / "scan.npy", expected)

    def release_interpreter_lock(phase, info):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.set_threshold(5, 1000, 1000)
    gc.callbacks.append(release_interpreter_lock)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(read_npy, [tmp_path / "scan.npy"] * 40))
    finally:
        gc.callbacks.remove(release_interpreter_lock)
        gc.set_threshold(*thresholds)
    for arrays in results:
        np.testing.assert_array_equal(arrays[""], expected)
