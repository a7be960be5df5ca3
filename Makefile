PYTHON ?= python3
BIN := .venv/bin
is_supported = $(shell $(1) -c 'import sys; print("yes" * (sys.version_info >= (3, 15)))' 2>/dev/null)

.PHONY: run check test lint walk bench docs pictures

run: .venv/compiled
	$(BIN)/streamlit run app.py

check: .venv/installed-test lint .venv/compiled
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -m "not slow and not browser"

# A third worker uses the time in which browser tests wait. Idle BLAS and OpenMP threads would spin on the others' cores.
test: .venv/installed-test lint .venv/compiled
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadgroup

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

walk: .venv/installed-test .venv/compiled
	WALKS=12 WALK_STEPS=150 ALL_VIEWS=1 $(BIN)/pytest -n 2 tests/browser/test_random_walk.py tests/browser/test_layout.py

bench: .venv/installed-bench .venv/compiled
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/installed-test
	$(BIN)/python docs/build_api.py

pictures: .venv/installed-test .venv/compiled
	$(BIN)/python -m tests.helpers.screenshots

# An environment that an older Python created is rebuilt.
.venv/installed: requirements.txt pyproject.toml
	$(if $(call is_supported,$(PYTHON)),,$(error Python 3.15 or later is required. Install it, and run: make PYTHON=python3.15))
	$(if $(call is_supported,$(BIN)/python),,$(PYTHON) -m venv --clear .venv)
	$(BIN)/pip install -r requirements.txt
	touch $@

.venv/compiled: .venv/installed
	$(BIN)/pricing compile
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -r requirements.txt -e ".[$*]"
	touch $@
