PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q --durations 15
# A file stays on one process, which sets up the file's fixtures once. tests/conftest.py orders them.
SUITE := $(PYTEST) -n 4 --dist loadfile --no-loadscope-reorder
# Without bytecode, each start of pytest compiles the tests and Hypothesis again.
unexport PYTHONDONTWRITEBYTECODE
# pip compiles what it copies, which leaves out an editable install's own source.
COMPILE := $(BIN)/python -m compileall -q acpq cli coordinator worker
OLDEST := 2.10.27
NEWEST := 2.15.1
# What depends most on the broker's version.
BROKER_TESTS := tests/system/test_crashes.py tests/worker/jobs/test_leases.py tests/coordinator/test_retention.py

.PHONY: demo quick quick-tests test test-newest test-oldest test-all test-install tools lint reference docs bench clean

demo: $(BIN)/acpq
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/tickets/demo.sh

quick: .venv/dev
	@$(MAKE) --no-print-directory -j2 lint quick-tests

quick-tests: .venv/dev
	CI= ACPQ_TEST_SEEDS=2 $(BIN)/pytest -q -rfE -p tests.rig.quick

# The tests on the oldest broker mostly wait for leases, so they run beside the others.
test: tools docs
	@$(MAKE) --no-print-directory -j2 test-newest test-oldest

test-newest: .venv/dev
	ACPQ_TEST_NATS=$(NEWEST) $(SUITE)

test-oldest: .venv/dev
	ACPQ_TEST_NATS=$(OLDEST) $(PYTEST) $(BROKER_TESTS)

test-all: tools
	ACPQ_TEST_NATS=$(NEWEST) $(SUITE)
	ACPQ_TEST_NATS=$(OLDEST) $(SUITE)

test-install: .venv/dev
	ACPQ_TEST_INSTALLS=all $(PYTEST) tests/system/test_installs.py

tools: .venv/dev
	$(BIN)/python -m tests.rig.prepare $(OLDEST) $(NEWEST)

lint: .venv/dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

reference: .venv/dev
	$(BIN)/python -m manual.reference

docs: .venv/dev node_modules/.package-lock.json
	$(BIN)/python -m manual.site

bench: .venv/dev
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv .tools .site node_modules briefs

node_modules/.package-lock.json: package-lock.json
	npm ci --loglevel error
	touch $@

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
