import os
import shutil
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import pricing
from pricing.methods.registry import OPTIMAL
from pricing.methods.run_config import RunConfig
from pricing.runs import cache
from pricing.runs.runner import build_run_key, compute_method_output
from pricing.utils.compute_budget import BATCH_BUDGET, INTERACTIVE_BUDGET

ENV4 = pricing.load_scenario("env4")


def run_fitted_dp(scenario=ENV4, seed=0):
    result = pricing.run(scenario, "fitted-dp", 40, seed)
    return result.evaluation.expected_reward, result.method_output.elapsed_seconds


def test_identical_run_hits_cache_and_different_run_misses():
    first = run_fitted_dp()
    assert run_fitted_dp() == run_fitted_dp(pricing.with_value(ENV4, ("name",), "renamed")) == first
    assert (
        run_fitted_dp(seed=1)[0] != first[0] != run_fitted_dp(pricing.with_value(ENV4, ("target", 0, "penalty"), 2))[0]
    )


def test_code_version_change_invalidates_entries(monkeypatch):
    assert [cache.get_or_compute("key", lambda: 1), cache.get_or_compute("key", lambda: 2)] == [1, 1]
    monkeypatch.setattr(cache, "compute_code_version", lambda: "newer")
    assert cache.get_or_compute("key", lambda: 3) == 3


def test_incomplete_or_oversized_result_is_returned_but_not_cached(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 4000)
    assert cache.get_or_compute("key", lambda: "half", should_cache=lambda _: False) == "half"
    assert cache.get_or_compute("key", lambda: bytes(2000)) == bytes(2000)
    assert cache.get_or_compute("key", lambda: "whole") == "whole"


def test_oversized_result_is_rejected_without_a_copy(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 4_000_000)
    table = np.zeros(5_000_000)
    cache.get_or_compute("small", lambda: 1)
    tracemalloc.start()
    try:
        assert cache.get_or_compute("oversized", lambda: table) is table
        assert tracemalloc.get_traced_memory()[1] < table.nbytes / 10
    finally:
        tracemalloc.stop()


def test_failing_computation_is_not_retried():
    attempts = []
    with pytest.raises(pricing.InputError):
        cache.get_or_compute("key", lambda: attempts.append(1) or pricing.load_scenario("no such preset"))
    assert attempts == [1]


@pytest.mark.slow
def test_cache_recovers_from_corrupt_joblib_func_code(cache_directory):
    script = (
        "from pricing.runs.cache import get_or_compute as cached; print(cached('key', lambda: 2), cached('key', "
        "lambda: 3))"
    )
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"2", b"2"]
        (func_code_path,) = cache_directory.rglob("func_code.py")
        func_code_path.write_bytes(b"\xff")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_cache_corruption_does_not_change_result(cache_directory, seed):
    reward, rng = run_fitted_dp()[0], np.random.default_rng(seed)
    for path in [path for path in cache_directory.rglob("*") if path.is_file()]:
        content = bytearray(path.read_bytes())
        content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        path.write_bytes([content, content[: len(content) // 2], b""][seed % 3])
    assert run_fitted_dp()[0] == reward
    assert run_fitted_dp() == run_fitted_dp()


def test_deleted_cache_is_repopulated(cache_directory):
    reward = run_fitted_dp()[0]
    shutil.rmtree(cache_directory)
    assert run_fitted_dp()[0] == reward and run_fitted_dp() == run_fitted_dp()


def test_unwritable_cache_falls_back_to_recomputation(cache_directory):
    cache_directory.write_text("a file in the folder's place")
    assert run_fitted_dp()[0] == run_fitted_dp()[0]


def test_cache_size_is_bounded(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1_000_000)
    monkeypatch.setattr(cache, "_EVICTION_INTERVAL_BYTES", 200_000)
    for key in range(40):
        cache.get_or_compute(key, lambda: bytes(100_000))
    assert sum(path.stat().st_size for path in cache_directory.rglob("*.pkl")) < 1_300_000
    assert cache.get_or_compute(39, bytes) == bytes(100_000)


def test_concurrent_writers_read_consistent_values():
    script = """
from pricing.runs import cache
for n in range(150):
    assert cache.get_or_compute(n, lambda: bytes([n]) * 200_000) == bytes([n]) * 200_000
"""
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [writer.wait() for writer in writers] == [0, 0]


def test_cache_is_usable_after_writer_is_killed_mid_write():
    script = """
from pricing.runs import cache
for n in range(1000):
    cache.get_or_compute(n, lambda: print(flush=True) or bytes(30_000_000))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        time.sleep(0.03)
        writer.kill()
    assert all(cache.get_or_compute(n, bytes) in (b"", bytes(30_000_000)) for n in range(3))
    assert run_fitted_dp() == run_fitted_dp()


@pytest.mark.filterwarnings("ignore:Unable to cache")
def test_full_disk_causes_only_cache_miss():
    resource = pytest.importorskip("resource")
    reward, limits = (
        pricing.run(ENV4, "fitted-dp", 40, cache=False).evaluation.expected_reward,
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        first, second = run_fitted_dp(), run_fitted_dp()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert first[0] == second[0] == reward and first[1] != second[1]


def test_run_key_depends_on_compute_budget():
    interactive_key, batch_key = (
        build_run_key(OPTIMAL, ENV4, RunConfig(compute_budget=compute_budget))
        for compute_budget in (INTERACTIVE_BUDGET, BATCH_BUDGET)
    )
    assert interactive_key != batch_key


def test_approximate_interactive_solution_is_not_cached_on_disk(cache_directory):
    for preset, entry_count in (("retailer", 0), ("env4", 1)):
        compute_method_output(OPTIMAL, pricing.load_scenario(preset), RunConfig(compute_budget=INTERACTIVE_BUDGET))
        assert len(list(cache_directory.rglob("output.pkl"))) == entry_count


@pytest.mark.slow
@pytest.mark.parametrize("name", ["output.pkl", "func_code.py"])
def test_empty_cache_file_is_ignored_without_warning(cache_directory, name):
    command = [
        sys.executable,
        "-c",
        "from pricing.runs.cache import get_or_compute as cached; print(cached('key', lambda: 2))",
    ]
    subprocess.check_output(command)
    next(cache_directory.rglob(name)).write_bytes(b"")
    assert subprocess.check_output(command, stderr=subprocess.STDOUT).split() == [b"2"]


@pytest.mark.slow
def test_is_compiled_detects_numba_cache(tmp_path):
    pricing.solve(ENV4)
    command = [sys.executable, "-c", "from pricing.runs.warmup import is_compiled; print(is_compiled())"]
    empty_cache_env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert [subprocess.check_output(command, env=env).strip() for env in (None, empty_cache_env)] == [b"True", b"False"]


def test_mdp_attributes_may_be_added_during_pickling():
    mdp = replace(pricing.load_scenario("retailer").world)
    instances = [mdp, mdp.posterior, replace(mdp.dynamics), replace(mdp.dynamics.constraints)]

    class MutateOnPickle:
        def __reduce__(self):
            for instance in instances:
                vars(instance)[f"cached {len(vars(instance))}"] = 0
            return int, ()

    for instance in instances:
        vars(instance).update(first=MutateOnPickle(), second=0)
    cache.get_or_compute("key", lambda: instances)
    assert list(map(type, cache.get_or_compute("key", list))) == list(map(type, instances))
