PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup lint format unit test long demo dist arm64 completion differential bench docs faults histories argo windows

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(READY)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

unit: $(READY)
	$(BIN)/pytest -q tests/unit

# To save time, Go programs collect garbage less often, but each only up to this size.
test long faults histories argo: export GOGC = 400
test long faults histories argo: export GOMEMLIMIT = 400MiB

# More workers than cores, since much of a test is waiting.
test: $(READY)
	$(BIN)/pytest -q --numprocesses 6 --dist worksteal -m 'not long' --every-rule

long: $(READY)
	$(BIN)/pytest -q --numprocesses 4 --dist worksteal -m long

demo: $(READY)
	$(BIN)/python -m examples.demo

# DOWNLOAD_URL is the folder that the archives will be published in.
dist: $(READY)
	$(BIN)/python -m distribution bundle
	$(BIN)/python -m build
	$(BIN)/python -m distribution index --download-url '$(DOWNLOAD_URL)'

# Builds the Windows archives under Wine, in build/windows/dist, and runs the one for krew against a cluster.
# On Debian it needs: apt-get install wine64 gcc-mingw-w64-x86-64-win32
windows: $(READY)
	$(BIN)/pytest -q tests/e2e/distribution/on_windows.py

# The checks that need no cluster, on the arm64 wheels under qemu.
arm64: $(READY)
	$(BIN)/python -m tests.support.arm64

completion: $(READY)
	$(BIN)/python -m distribution completion

# The engine against a real API server, on generated schemas, edits and objects.
CASES ?= 3000
SEED ?= 1
differential: $(READY)
	CRDSAFE_DIFFERENTIAL_CASES=$(CASES) CRDSAFE_DIFFERENTIAL_SEED=$(SEED) \
		$(BIN)/pytest -q -s tests/e2e/schema/test_generated.py

# CORPUS is a folder of real CRDs. Without it, CRDs of like size are generated.
bench: $(READY)
	$(BIN)/python -m benchmarks $(if $(CORPUS),--corpus '$(CORPUS)')

docs: $(READY)
	$(BIN)/python -m tests.support.manual

# Every command that writes, stopped in every way at every write.
faults: $(READY)
	CRDSAFE_ALL_FAULTS=1 $(BIN)/pytest -q --numprocesses 4 --dist worksteal tests/e2e/core

# Generated release histories on Helm 3 and 4, judged by what the cluster still holds.
HISTORIES ?= 300
histories: $(READY)
	$(BIN)/python -m tests.support.histories --histories $(HISTORIES) --seed $(SEED)

# Generated edits of Applications: the gate's verdict against what the real Argo CD then does.
# DRY_RUN is the percentage of cases whose gate gets --dry-run=server. TRACKING is Argo CD's method.
DRY_RUN ?= 30
TRACKING ?= annotation
argo: CASES = 100
argo: $(READY)
	$(BIN)/python -m tests.support.argo_cases --cases $(CASES) --seed $(SEED) \
		--dry-run $(DRY_RUN) --tracking $(TRACKING) --keep build/argo
