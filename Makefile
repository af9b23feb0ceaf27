PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n 4 --durations 15
# pip compiles what it copies, which leaves out an editable install's own source.
COMPILE := $(BIN)/python -m compileall -q acpq cli coordinator worker
OLDEST := 2.10.27
NEWEST := 2.15.1
# What depends most on the broker's version.
ENGINE_TESTS := tests/system/test_crashes.py tests/worker/jobs/test_leases.py tests/coordinator/test_retention.py

.PHONY: demo test test-all tools lint bench clean

demo: $(BIN)/acpq
	$(BIN)/acpq submit examples/briefs/flow.py -a demo --approve-all

test: tools
	ACPQ_TEST_NATS=$(NEWEST) $(PYTEST)
	ACPQ_TEST_NATS=$(OLDEST) $(PYTEST) $(ENGINE_TESTS)

test-all: tools
	ACPQ_TEST_NATS=$(NEWEST) $(PYTEST)
	ACPQ_TEST_NATS=$(OLDEST) $(PYTEST)

tools: .venv/dev
	$(BIN)/python -m tests.rig.prepare $(OLDEST) $(NEWEST)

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
	$(COMPILE)
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	$(COMPILE)
	touch $@
