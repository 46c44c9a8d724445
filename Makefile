PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(shell find src -name "*.pyx" -o -name "*.pxd")

# Spark needs Java 17 or later. Without one, the tests get their own.
JAVA := $(if $(JAVA_HOME),$(JAVA_HOME)/bin/java,java)
ifeq ($(shell "$(JAVA)" -version 2>&1 | grep -E 'version "(1[7-9]|[2-9][0-9])'),)
OWN_JAVA := $(VENV)/java/lib/jvm/bin/java
test-local: export JAVA_HOME := $(abspath $(VENV))/java/lib/jvm
endif

# The tests of object storage start SeaweedFS, as their S3 server. Its 4.09 loses names from
# listings of more than a page.
OWN_S3 := $(if $(shell command -v weed),,$(VENV)/s3/bin/weed)

.DEFAULT_GOAL := demo
.PHONY: demo test test-local test-servers stress lint bench clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

# Side by side, since each half spends much of its time waiting.
test:
	$(MAKE) --jobs --keep-going --no-print-directory test-local test-servers

test-local: $(VENV)/.installed-dev $(OWN_JAVA)
	$(BIN)/python -m pytest --quiet -m "not servers" $(ARGS)

test-servers: $(VENV)/.installed-dev $(OWN_S3)
	$(BIN)/python -m pytest --quiet -m servers $(ARGS)

stress: $(VENV)/.installed-dev
	$(BIN)/python -m pytest tests/integration/driver/test_stress.py tests/integration/storage/power_cut.py --stress-jobs 500 --timeout 900 -s $(ARGS)
	$(BIN)/python -m pytest --quiet tests/integration/operators/test_pandas_idioms.py --frames 40

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/unskew/*/*.so src/unskew/*/*/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/java/lib/jvm/bin/java: | $(BIN)/python
	@command -v micromamba >/dev/null || { echo "Install Java 17 or later, or micromamba." >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/java --override-channels -c conda-forge "openjdk>=17,<22"

$(VENV)/s3/bin/weed: | $(BIN)/python
	@command -v micromamba >/dev/null || { echo "The tests need an S3 server: install micromamba, which fetches it, or put the weed of SeaweedFS 4.18 or later on PATH." >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/s3 --override-channels -c conda-forge "seaweedfs=4.18"

$(VENV)/.installed: pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/.installed
