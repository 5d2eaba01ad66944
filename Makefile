MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: eval test lint

# Gate a real model against the stored baseline. More options: make eval ARGS="-n 2"
eval: .venv/eval.installed
	$(BIN)/pytest evals --quiet --model $(MODEL) --baseline runs/base $(ARGS)

test: .venv/test.installed
	$(BIN)/pytest $(ARGS)

lint: .venv/test.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/eval.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[hf]' pytest-xdist
	touch $@

.venv/test.installed: pyproject.toml constraints.txt .ci/tools | $(BIN)/python
	$(INSTALL) '.[hf,inspect,dev]'
	.ci/tools
	touch $@ .venv/eval.installed
