PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILD := $(CURDIR)/build/editable
INSTALL = $(BIN)/pip install --quiet --no-build-isolation --config-settings=build-dir=$(BUILD) \
  --config-settings=setup-args=-Dwerror=$(WERROR) --editable
C_FILES = $(shell find native tests benchmarks -name '*.[ch]' 2>/dev/null)

# The editable install rebuilds the C code on import, with the ninja in this folder.
export PATH := $(BIN):$(PATH)

.PHONY: setup run test lint format clean

setup: $(VENV)/installed

# `make run` does not wait for the test tools to install, nor stop at a newer compiler's warning.
WERROR = true
$(VENV)/runnable: WERROR = false
$(VENV)/installed: EXTRAS = [dev]
$(VENV)/installed $(VENV)/runnable: pyproject.toml
	@command -v $(firstword $(CC)) >/dev/null || { \
	  echo "Bytemill needs a C compiler, and '$(CC)' was not found. On Debian or Ubuntu: apt-get install build-essential" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet meson-python ninja 'cffi>=2.1'
	@echo "Compiling the kernels and installing the dependencies. The first time, this takes a few minutes."
	$(INSTALL) '.$(EXTRAS)'
	touch $@ $(VENV)/runnable

$(VENV)/extra-%: $(VENV)/installed
	$(INSTALL) '.[$*]'
	touch $@

run: $(VENV)/runnable
	@exec $(BIN)/bytemill serve --examples $(ARGS)

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	MESONPY_EDITABLE_SKIP=$(BUILD) PYTHONPATH=service $(BIN)/lint-imports --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: setup
	$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format --quiet .
	@$(BIN)/clang-format -i $(C_FILES)

.PHONY: bench exactness peers

# Races whichever peers are installed. `make bench ARGS=--help` lists the parts and options.
bench: $(VENV)/extra-bench
	$(BIN)/python -m benchmarks $(ARGS)

exactness: setup
	$(BIN)/python -m benchmarks exactness --isa avx2 --output build/exactness

# Several gigabytes. Triton gets a folder of its own, because its Python backend needs NumPy 1.
peers: $(VENV)/extra-peers
	$(BIN)/pip uninstall --quiet --yes openvino-telemetry
	$(BIN)/pip install --quiet --no-warn-conflicts --upgrade --target build/triton nvidia-pytriton onnxruntime 'numpy<2'

.PHONY: image package check-package

# Builds the image, runs it and checks its answers. docs/deployment.md lists the flags.
image:
	$(PYTHON) -m tests.image $(IMAGE_FLAGS)

# The sdist holds what is committed, and the wheel is built from the sdist.
package:
	rm -rf dist
	$(PYTHON) -m venv build/packager
	build/packager/bin/pip install --quiet build
	build/packager/bin/pyproject-build

check-package: package
	.ci/check-install dist/*-abi3-*.whl

clean:
	rm -rf build dist $(VENV)
