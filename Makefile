PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILD := $(CURDIR)/build/editable
# pip follows the user's own configuration, such as a mirror. The lock leaves it one release of each package to choose.
# Most modules are never imported, so each is compiled to bytecode only when it first is.
INSTALL = $(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint requirements.lock
DEPENDENCIES = $(BIN)/python .ci/dependencies
# A newer compiler's warning stops CI, but nobody's first build.
WERROR ?= $(if $(CI),true,false)
# The wheel is built with the same settings as the editable install, so ccache, if it is there, compiles the C only once.
BUILD_SETTINGS = --config-settings=build-dir=build/editable --config-settings=setup-args=-Dwerror=$(WERROR)
C_FILES = $(shell find native tests benchmarks -name '*.[ch]' 2>/dev/null)

# The editable install rebuilds the C code on import, with the ninja in this folder.
export PATH := $(BIN):$(PATH)
# Otherwise each of the many processes that the tests start would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup lock run protos test test-published arm check-arm exporter test-export lint format clean

setup: $(VENV)/runnable $(VENV)/extra-dev

$(BIN)/pip:
	@command -v $(firstword $(CC)) >/dev/null || { \
	  echo "Bytemill needs a C compiler, and '$(CC)' was not found. On Debian or Ubuntu: apt-get install build-essential" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/dependencies: pyproject.toml requirements.lock | $(BIN)/pip
	@echo "Installing the dependencies and compiling the kernels. The first time, this takes a few minutes."
	$(DEPENDENCIES) list >$@.txt
	$(INSTALL) --requirement $@.txt
	touch $@

$(VENV)/extra-%: $(VENV)/dependencies
	$(DEPENDENCIES) list $* >$@.txt
	$(INSTALL) --requirement $@.txt
	touch $@

$(VENV)/runnable: $(VENV)/dependencies
	$(INSTALL) --no-deps --no-build-isolation $(BUILD_SETTINGS) --editable .
	touch $@

$(BIN)/uv: | $(BIN)/pip
	$(INSTALL) uv

lock: $(BIN)/uv
	$(DEPENDENCIES) lock $(ARGS)

run: $(VENV)/runnable
	@exec $(BIN)/bytemill serve --examples $(ARGS)

# The tests already fill the cores, where NumPy's idle threads would only spin.
PYTEST = OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

# Importing rebuilds any C that has changed, which the workers must not all do at once.
test: setup
	@$(BIN)/python -c "import bytemill._native"
	$(PYTEST) $(ARGS)

# Downloads several gigabytes into Hugging Face's cache, so a test gets longer than usual. -rP shows what each measured.
test-published: setup $(VENV)/extra-published
	$(PYTEST) --timeout 1200 -rP tests/published $(ARGS)

# The package for 64-bit Arm, with Debian's arm64 Python to run it under qemu.
arm: setup
	$(BIN)/python -m tests.arm.system

check-arm: arm
	$(PYTEST) --timeout 1200 tests/arm $(ARGS)

# The extra `export` gets a folder of its own, so that no other test finds PyTorch. It is several gigabytes.
exporter: build/export/installed

build/export/installed: pyproject.toml | $(BIN)/pip
	rm -rf build/export && mkdir -p build/export
	$(DEPENDENCIES) list export >build/export.txt
	$(BIN)/pip install --quiet --no-compile --target build/export --requirement build/export.txt
	touch $@

test-export: setup $(VENV)/extra-published exporter
	PYTHONPATH=$(CURDIR)/build/export $(PYTEST) --timeout 1200 -rP tests/exports $(ARGS)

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

# The result is committed, so that installing needs no protoc.
protos: setup
	cd service/bytemill/grpc && $(BIN)/python -m grpc_tools.protoc -I. --descriptor_set_out=descriptors.binpb inference.proto health.proto

.PHONY: bench exactness peers

# Races whichever peers are installed. `make bench ARGS=--help` lists the parts and options.
bench: setup $(VENV)/extra-bench
	$(BIN)/python -m benchmarks $(ARGS)

exactness: setup
	$(BIN)/python -m benchmarks exactness --isa avx2 --output build/exactness

# Several gigabytes. Triton gets a folder of its own, because its Python backend needs NumPy 1.
peers: setup $(VENV)/extra-peers
	$(BIN)/pip uninstall --quiet --yes openvino-telemetry
	$(BIN)/pip install --quiet --no-warn-conflicts --upgrade --target build/triton nvidia-pytriton onnxruntime 'numpy<2'

.PHONY: image package check-package

# Builds the image, runs it and checks its answers. docs/contributing.md lists the flags.
image:
	$(PYTHON) -m tests.image $(IMAGE_FLAGS)

# The sdist holds what is committed, and the wheel is built from the sdist. auditwheel gives it its manylinux tag.
# Only the wheel takes BUILD_SETTINGS: the sdist is made in this folder, and would reconfigure the editable build.
package: setup
	rm -rf dist
	$(BIN)/uv build --quiet --python $(BIN)/python --sdist
	$(BIN)/uv build --quiet --python $(BIN)/python --wheel --out-dir dist $(BUILD_SETTINGS) dist/*.tar.gz
	$(BIN)/auditwheel repair --wheel-dir dist dist/*-linux_*.whl 2>build/auditwheel.log || { cat build/auditwheel.log >&2; exit 1; }
	rm dist/*-linux_*.whl

check-package: package
	PYTHON=$(BIN)/python .ci/check-floors dist/*-abi3-*.whl
	.ci/dependencies wheels

clean:
	rm -rf build dist $(VENV)
