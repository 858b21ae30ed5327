PYTHON ?= python3
EXTRA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)
BIN := .venv/bin
READY := .venv/ready-$(EXTRA)
INSTALL := $(BIN)/uv pip install --quiet --constraint constraints.txt --compile-bytecode

.PHONY: run test test-parts test-servers lint docs
.PHONY: bench bench-masks bench-coverage bench-serving soak install-test

run: $(READY)
	$(BIN)/strictserve $(ARGS)

test: $(READY)
	$(MAKE) --jobs=2 --keep-going --output-sync --no-print-directory test-parts test-servers

test-parts: lint
	$(BIN)/pytest --ignore=tests/live --ignore=tests/cluster

test-servers: $(READY)
	$(BIN)/pytest tests/live tests/cluster --durations=10

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/python -m deployments.reference docs

bench: bench-masks bench-coverage bench-serving

bench-masks: $(READY)
	$(BIN)/python -m benchmarks.masks

bench-coverage: $(READY)
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.coverage --suite
	$(BIN)/python -m benchmarks.generation

bench-serving: $(READY)
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.overhead

soak: $(READY)
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/pytest tests/cluster/test_lifecycle.py tests/cluster/test_soak.py --soak --capture=no --timeout=3000

install-test: $(READY)
	$(BIN)/pytest tests/test_install.py --install --timeout=1500

$(READY): pyproject.toml constraints.txt
	@echo "Installing into .venv: about 6 GB, and a few minutes the first time."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(INSTALL) --python $(BIN)/python --editable '.[$(EXTRA),dev]'
	touch $@
