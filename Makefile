PYTHON ?= python3
BIN := .venv/bin
QUICK_PYTHON ?= $(BIN)/python
export PYTHON
unexport PYTHONDONTWRITEBYTECODE

# Real tests mostly wait, so more of them run at once than there are cores. A file's tests share their jobs.
AT_ONCE := -n 5 --dist loadfile --no-loadscope-reorder
EVERYDAY := (everyday and not launchers)
REAL_TESTS ?= $(EVERYDAY)
CASES ?= real

.PHONY: nsight demo test test-quick test-all test-more test-timing test-rdma test-versions lint bench accuracy whole-run pipelines

demo: .venv/installed
	$(BIN)/hvd-timeline analyze sample_timelines/tcp-fallback

# Installs Open MPI and builds Horovod where it can; the tests that need what is missing skip, and say why.
test: test-quick
	tools/setup-stack base
	$(BIN)/pytest $(AT_ONCE) -m "$(REAL_TESTS) and $(CASES)"

# It fails under the coverage floor in pyproject.toml.
test-quick: .venv/dev-installed
	$(QUICK_PYTHON) -m pytest -n 4 --dist worksteal --cov -m "not real"

test-all: test nsight test-more test-timing

nsight:
	tools/setup-stack nsight

test-more: .venv/dev-installed
	tools/setup-stack all
	$(BIN)/pytest $(AT_ONCE) -m "real and not $(EVERYDAY) and not timing and not rdma"

# These compare a cost with the job's own clock, so nothing else may run meanwhile.
test-timing: .venv/dev-installed
	tools/setup-stack all
	$(BIN)/pytest -m "timing and $(CASES)"

# Boots two QEMU guests with Soft-RoCE, makes each fault there, and pastes its cure.
test-rdma: .venv/dev-installed
	tools/setup-stack rdma
	$(BIN)/pytest tests/test_rdma.py -m "$(CASES)"

test-versions:
	tools/test-versions

lint: .venv/dev-installed
	$(BIN)/ruff check . launch/hvd-mpirun
	$(BIN)/ruff format --check . launch/hvd-mpirun
	$(BIN)/mypy
	$(BIN)/lint-imports

# TRACES names a folder of your own PyTorch traces, to time in place of the synthetic ones.
bench: .venv/dev-installed build/hta/ready
	$(BIN)/python benchmarks/reading.py $(NCCL_LOG)
	$(BIN)/python benchmarks/traces.py $(TRACES)
	$(BIN)/python benchmarks/large_run.py
	$(BIN)/python -m benchmarks.onsets
	$(BIN)/python -m benchmarks.watching
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.large_mesh
	$(BIN)/python -m benchmarks.hosts
	tools/setup-stack base
	$(BIN)/python -m benchmarks.window
	$(BIN)/python -m benchmarks.light
	$(BIN)/python benchmarks/hangs.py
	$(BIN)/python -m benchmarks.doctor

build/hta/ready:
	$(PYTHON) -m venv build/hta
	build/hta/bin/pip install -q HolisticTraceAnalysis==0.5.0 'pandas<3'
	touch $@

# Records about 310 jobs on real Horovod and PyTorch. ARGS=--help lists what ARGS takes.
accuracy: .venv/dev-installed
	tools/setup-stack all
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

# Runs about 130 short jobs on real PyTorch, Lightning and Hugging Face's Trainer.
whole-run: .venv/dev-installed
	tools/setup-stack base
	$(BIN)/python -u -m benchmarks.whole_run $(ARGS)

# FOLDER names the folder `data` of ByteDance-Seed/StragglerAnalysis.
pipelines: .venv/dev-installed
	$(BIN)/pip install -q pyarrow
	$(BIN)/python -m benchmarks.pipelines $(FOLDER)

.venv/installed: setup.cfg setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -e .
	$(BIN)/python -m compileall -q timeline_analyzer
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/pip install -q --no-compile -e '.[dev]'
	touch $@
