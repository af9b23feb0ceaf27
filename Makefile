PYTHON ?= python3
BIN := .venv/bin
# The nats-server builds that the suite runs on, one after the other.
BROKERS ?= 2.9.10 2.15.1

.PHONY: demo test lint bench clean

demo: $(BIN)/acpq
	$(BIN)/acpq submit examples/briefs/flow.py -a demo --approve-all

test: .venv/dev
	$(BIN)/python -m tests.rig.prepare $(BROKERS)
	for broker in $(BROKERS); do ACPQ_TEST_NATS=$$broker $(BIN)/pytest -q -n 3 || exit; done

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv .tools briefs

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/acpq: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
