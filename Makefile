PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin

.PHONY: install demo test test-real lint examples lower-bounds gpu-check docs

install: .venv/installed

.venv/installed: pyproject.toml plugins/hiertool-caffenet/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[dev]' -e plugins/hiertool-caffenet
	touch $@

demo: install
	$(BIN)/hiertool train bcnn --tree digits.yaml | $(BIN)/hiertool eval -

test: install
	$(BIN)/pytest -q -n 2

test-real: install
	$(BIN)/pytest -q -m real_data

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

examples: install
	PATH="$(CURDIR)/$(BIN):$$PATH" tests/examples.sh

lower-bounds: install
	.ci/lower-bounds

gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py --device $(DEVICE)

docs: install
	$(BIN)/python docs/make_commands.py > docs/commands.md
