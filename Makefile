PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: setup test test-slow test-browser test-services test-spark lint demo bench bench-databases docs test-oldest clean

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: setup
	$(BIN)/python -m compileall -q sverify_cli
	$(BIN)/python -m pytest -q -n auto -m 'not (services or spark or slow or browser)'

# Crashes at every call, installs, the examples, the manual's transcripts and public data.
test-slow: setup
	$(BIN)/python -m compileall -q sverify_cli
	$(BIN)/python -m pytest -q -n auto -m 'slow and not (services or spark)'

# Opens the web pages in Chromium: the one on the PATH, or the one that CHROMIUM names.
test-browser: setup
	$(BIN)/python -m pytest -q -m browser

# Needs PostgreSQL and SeaweedFS (`weed`) installed. It starts them, and stops them afterwards.
test-services: setup
	$(BIN)/python -m tests.services

# Real Spark with two executor processes. It has an environment of its own, because pyspark is large and brings
# pandas, which slows pyarrow's start. Where there is no Java 17, 21 or 25, micromamba fetches one.
test-spark: .venv-spark/installed
	PATH="$(abspath .venv-spark)/java/lib/jvm/bin:$$PATH" .venv-spark/bin/python -m tests.spark_cluster

.venv-spark/installed: pyproject.toml
	$(PYTHON) -m venv .venv-spark
	.venv-spark/bin/python -m pip install --quiet --editable '.[delta]' hypothesis pytest 'pyspark[connect]>=4.3,<4.4'
	java --version 2>/dev/null | grep -Eq '^[a-z]+ (17|21|25)\b' || \
		micromamba create --yes --quiet --prefix "$(abspath .venv-spark)/java" --channel conda-forge openjdk=17
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: setup
	@PATH="$(BIN):$$PATH" sh examples/demo/run.sh

# BENCH="--parts tables --rows 1000000" narrows it; --help lists the options.
bench: setup
	$(BIN)/python -m compileall -q sverify_cli
	$(BIN)/python tests/benchmarks/run.py $(BENCH)
	$(if $(BENCH),,$(MAKE) bench-databases)

# Needs PostgreSQL installed. It starts a server of its own. BENCH="--rows 10000000" sets the size.
bench-databases: setup
	$(BIN)/python -m compileall -q sverify_cli
	$(BIN)/python tests/benchmarks/databases.py $(BENCH)

# The picture of the report needs Chromium.
docs: setup
	$(BIN)/python -m tests.command_reference
	$(BIN)/python -m tests.pictures

# The tests at the lowest versions that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --editable '.[dev]' $$($(PYTHON) tests/oldest_versions.py)
	.venv-oldest/bin/python -m pytest -q -n auto

clean:
	rm -rf $(VENV) .venv-oldest .venv-spark build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
