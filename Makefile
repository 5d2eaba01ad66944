MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# The tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: eval test collect test-quick lint test-oldest gpu

# Gate a real model against the stored baseline. More options: make eval ARGS="-n 2"
eval: .venv/eval.installed
	$(BIN)/pytest evals --quiet --model $(MODEL) --baseline runs/base $(ARGS)

test: .venv/test.installed
	PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 pytest -n 2 --dist worksteal $(ARGS)

# Import every test. In a new environment this compiles them and their libraries, which each worker would do.
collect: .venv/test.installed
	$(BIN)/pytest --collect-only -qqq

# For the loop of editing: no model, browser or compiler, so none of those has to be installed.
test-quick: .venv/packages.installed
	PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 python -m pytest -p tests.quick -n 2 --dist worksteal $(ARGS)

# On a machine with a GPU: whole commands beside their targets, then the engine's tests on that device.
gpu: .venv/gpu.installed
	$(BIN)/python -m benchmarks.gpu $(ARGS)
	MODELEVAL_TEST_DEVICE=cuda $(BIN)/pytest $(addprefix tests/models/engine/test_,graphs.py engines.py sampling.py head.py)
	$(BIN)/pytest tests/plugin/test_same_batches.py::test_the_engine_takes_the_very_same_steps_in_16_bits

lint: .venv/test.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The plugin's tests again, on the oldest release of each dependency that pyproject.toml allows.
test-oldest: | $(BIN)/python
	$(PYTHON) -m venv .venv/oldest
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > .venv/oldest/constraints.txt
	.venv/oldest/bin/pip install --quiet --constraint .venv/oldest/constraints.txt --editable . hypothesis 'pyarrow==21.*' pytest-xdist
	.venv/oldest/bin/pytest tests/suites --ignore tests/suites/test_data.py --ignore tests/suites/test_hub.py \
		tests/cli/test_stored_runs.py \
		tests/plugin/test_gating.py tests/plugin/test_python_tests.py tests/plugin/test_arguments.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/eval.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[hf]' pytest-xdist
	touch $@

.venv/gpu.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[hf,lm-eval,dev]'
	touch $@

.venv/packages.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[hf,inspect,data,lm-eval,math,dev]'
	touch $@ .venv/eval.installed

.venv/test.installed: .venv/packages.installed .ci/tools
	.ci/tools
	touch $@
