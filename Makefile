PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PROTO_OUT ?= proto
PYTEST_FLAGS ?= --numprocesses=3 --quiet

.PHONY: demo test lint proto reference bench deb test-deb

demo: .venv/.collector
	$(BIN)/floodline demo

test: .venv/.dev
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: .venv/.dev .venv/.train
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

proto:
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
		--python_out=$(PROTO_OUT) --mypy_out=quiet:$(PROTO_OUT) proto/floodline_proto/v1/*.proto
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
		--grpc_python_out=$(PROTO_OUT) --mypy_grpc_out=quiet:$(PROTO_OUT) \
		proto/floodline_proto/v1/uplink.proto

reference: .venv/.dev
	$(BIN)/python -m docs.generator docs/reference

# An install has byte code; a source folder may not, and compiling would count in every start.
bench: .venv/.dev
	$(BIN)/python -m compileall -q agent collector common models proto
	$(BIN)/python -m benchmarks.side_by_side $(BENCH_FLAGS)

deb:
	packaging/build-debs

test-deb: deb
	packaging/test-debs

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp for each extra that is installed.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[$*]'
	touch $@
