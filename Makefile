# The interpreter of the demo and the tests. uv finds it on the machine, or downloads it.
PYTHON ?= $(shell cat .python-version)
# `make test-versions` covers the newest and the oldest supported interpreter.
OTHER_PYTHONS = 3.15 3.11
# Real Paddle and the RapidOCR 1.4 clients support no newer one.
PADDLE_PYTHON = >=3.11,<3.13

UV_BINARY := $(or $(shell command -v uv),.venv-uv/bin/uv)
PYTEST = -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# Other test files may import backends that the environments of `test-versions` lack.
INTERPRETER_TESTS = $(shell grep -l mark.interpreter tests/test_*.py)
PLACES = cuda,opencl,openvino
BENCHMARKS = bench-operators bench-training bench-places bench-clients

.PHONY: demo test test-versions lint lock bench $(BENCHMARKS) clean

demo: .venv-demo/ready
	.venv-demo/bin/python examples/digits/evaluate.py

test: lint .venv-oracle/ready .venv-client/ready
	.venv/bin/python $(PYTEST) $(ARGS)

test-versions: $(OTHER_PYTHONS:%=test-python-%)

test-python-%: .venv-python-%/ready .venv-oracle/ready .venv-client/ready
	$(<D)/bin/python examples/digits/evaluate.py
	$(<D)/bin/python $(PYTEST) -m interpreter $(INTERPRETER_TESTS) $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-peers/ready
	.venv-peers/bin/python -m benchmarks.race $(ARGS)

$(BENCHMARKS): bench-%: .venv-peers/ready
	.venv-peers/bin/python -m benchmarks.$* $(ARGS)

# Moves every library to its latest release. The lock files name no index, so they work with any mirror.
# base.txt is resolved without the backends and the peers, whose upper bounds hold back NumPy.
LOCK = $(UV_BINARY) pip compile pyproject.toml --quiet --universal --python-version 3.11 --upgrade \
	--no-annotate --custom-compile-command "make lock"
lock: | $(UV_BINARY)
	$(LOCK) --extra demo --group test --output-file locks/base.txt
	$(LOCK) --all-extras --group test --group lint --group peers --output-file locks/full.txt

.venv-uv/bin/uv:
	python3 -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

# $(call create_environment,INTERPRETER,PACKAGES), at the versions of the lock file that is the first prerequisite.
define create_environment
	$(UV_BINARY) venv --quiet --clear --python "$(1)" $(@D)
	$(UV_BINARY) pip install --quiet --compile-bytecode --python $(@D) --constraints $< $(2)
	touch $@
endef

.venv-demo/ready: locks/base.txt pyproject.toml .python-version | $(UV_BINARY)
	$(call create_environment,$(PYTHON),--editable ".[demo]")

.PRECIOUS: .venv-python-%/ready
.venv-python-%/ready: locks/base.txt pyproject.toml | $(UV_BINARY)
	$(call create_environment,$*,--editable ".[demo]" --group test)

.venv/ready: locks/full.txt pyproject.toml .python-version | $(UV_BINARY)
	$(call create_environment,$(PYTHON),--editable ".[$(PLACES)]" --editable ".[ray]" --group test --group lint)

.venv-oracle/ready: locks/full.txt pyproject.toml | $(UV_BINARY)
	$(call create_environment,$(PADDLE_PYTHON),--group oracle)

.venv-client/ready: locks/full.txt pyproject.toml | $(UV_BINARY)
	$(call create_environment,$(PADDLE_PYTHON),--editable . --group client)

.venv-peers/ready: locks/full.txt pyproject.toml | $(UV_BINARY)
	$(call create_environment,$(PADDLE_PYTHON),--editable ".[$(PLACES)]" --group peers)

clean:
	rm -rf .venv .venv-* build dist
