PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(shell find src -name "*.pyx" -o -name "*.pxd")

# Spark needs Java 17 or later. Without one, the tests get their own.
JAVA := $(if $(JAVA_HOME),$(JAVA_HOME)/bin/java,java)
ifeq ($(shell "$(JAVA)" -version 2>&1 | grep -E 'version "(1[7-9]|[2-9][0-9])'),)
OWN_JAVA := $(VENV)/java/lib/jvm/bin/java
test-local test-local-1 test-local-2 stress: export JAVA_HOME := $(abspath $(VENV))/java/lib/jvm
endif

# The tests of object storage start SeaweedFS, as their S3 server. Its 4.09 loses names from
# listings of more than a page.
OWN_S3 := $(if $(shell command -v weed),,$(VENV)/s3/bin/weed)

# The tests start thousands of workers, each of which would otherwise compile its imports.
unexport PYTHONDONTWRITEBYTECODE

PYTEST := $(BIN)/python -m pytest --quiet
# The processes of one target run side by side, since each spends much of its time waiting.
SIDE_BY_SIDE := --jobs --keep-going --no-print-directory
# Whole jobs on records and on tables, from their files to their output.
SMOKE_TESTS := $(addprefix tests/integration/, \
	api/test_operations.py api/test_cache.py plan formats/test_text_tables.py \
	storage/test_output.py reporting/test_report.py)

.DEFAULT_GOAL := demo
.PHONY: demo test test-quick test-unit test-smoke test-local test-local-1 test-local-2 \
	test-servers stress lint bench clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test:
	$(MAKE) $(SIDE_BY_SIDE) test-local-1 test-local-2 test-servers

test-quick:
	$(MAKE) $(SIDE_BY_SIDE) test-unit test-smoke

test-unit: $(VENV)/.installed-dev
	$(PYTEST) tests/unit $(ARGS)

test-smoke: $(VENV)/.installed-dev
	$(PYTEST) -m "not servers" $(SMOKE_TESTS) $(ARGS)

test-local: $(VENV)/.installed-dev $(OWN_JAVA)
	$(PYTEST) -m "not servers" $(ARGS)

test-local-1 test-local-2: test-local-%: $(VENV)/.installed-dev $(OWN_JAVA)
	$(PYTEST) -m "not servers" --half $* $(ARGS)

test-servers: $(VENV)/.installed-dev $(OWN_S3)
	$(PYTEST) -m servers $(ARGS)

stress: $(VENV)/.installed-dev $(OWN_JAVA) $(OWN_S3)
	$(PYTEST) tests/integration/driver/test_stress.py --stress-jobs 500 --timeout 900 -s $(ARGS)
	$(PYTEST) tests/integration/operators/test_pandas_idioms.py --frames 40
	$(PYTEST) --stress -m stress
	$(PYTEST) tests/integration -m servers --all-on-ray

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
