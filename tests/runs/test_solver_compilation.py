import subprocess
import sys

import pricing
from pricing.runs.solver_compilation import is_kernel_cache_empty


def test_empty_kernel_cache_is_detected(monkeypatch, tmp_path):
    pricing.solve(pricing.load_scenario("env4"))
    assert not is_kernel_cache_empty()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "missing"))
    assert is_kernel_cache_empty()


def test_solver_compilation_starts_without_numerical_imports():
    script = "import sys, pricing.runs.solver_compilation; print({'numba', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"
