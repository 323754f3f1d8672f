# Each target sets up what it needs from Python 3.11 or newer. Servers and anvil are installed by rflow on first use.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
READY := .venv/ready
WORKERS ?= 3
VYPER_VERSION := 0.4.3

.PHONY: setup demo test test-long test-browser test-containers chaos soak bench lint contracts

setup: $(READY)

demo: $(READY)
	$(BIN)/rflow demo $(ARGS)

test: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m "not long" $(ARGS)

test-long: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m long $(ARGS)

# Needs Chromium on PATH, which only the system's package manager installs.
test-browser: $(READY)
	$(BIN)/pytest tests/browser $(ARGS)

# Needs a Docker engine on this machine.
test-containers: $(READY)
	$(BIN)/python -m tests.harness.containers tests/integration -n $(WORKERS) --dist worksteal $(ARGS)

chaos: $(READY)
	$(BIN)/python -m tests.chaos.fire $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.chaos.soak $(ARGS)

bench: $(READY)
	$(BIN)/python -m tests.bench $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The compiler pins its own dependencies, so it gets an environment of its own.
contracts: $(READY)
	$(BIN)/python -m venv --without-pip build/vyper
	$(PIP) --python build/vyper/bin/python install vyper==$(VYPER_VERSION)
	$(BIN)/python ops/demo/contracts/build.py build/vyper/bin/vyper

$(READY): pyproject.toml | $(BIN)/pip
	@echo "Installing rflow and its dependencies into .venv"
	$(PIP) install --editable '.[dev]'
	@touch $@

# Debian and Ubuntu leave ensurepip out of Python. A pip outside the environment can stand in for it.
$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "rflow needs Python 3.11 or newer. Name one: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv --without-pip .venv
	@$(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 \
		|| $(PYTHON) -m pip --quiet --python $(BIN)/python install pip \
		|| { echo "$(PYTHON) has neither ensurepip nor pip. On Debian or Ubuntu: apt install python3-venv" >&2; exit 1; }
