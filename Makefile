PYTHON ?= python3
VENV ?= .venv
CASES ?= ../shared
BIN := $(VENV)/bin
PLUGINS := webnn_cpu webnn_openvino plugins/onnx

export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test test-full lint conformance install-check bench clean

demo: $(VENV)/.installed
	$(BIN)/webnn devices
	$(BIN)/webnn classify examples/chelsea.png --layout nchw
	$(BIN)/webnn classify examples/chelsea.png --layout nhwc

test: $(VENV)/.dev
	$(BIN)/pytest -n 2

test-full: test conformance install-check

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Every backend on the outside cases, each with the share that must pass without fallback.
CONFORMANCE = $(BIN)/webnn conformance --cases $(CASES)/wpt --cases $(CASES)/cases
conformance: $(VENV)/.dev
ifeq ($(wildcard $(CASES)/wpt),)
	@echo "Skipped: there are no web-platform-tests cases in $(CASES)/wpt; set CASES."
else
	$(CONFORMANCE) --backend reference --require 100
	$(CONFORMANCE) --backend cpu --require 98
	$(CONFORMANCE) --backend openvino --device-type cpu --require 90
	$(CONFORMANCE) --backend onnxruntime --device-type cpu --require 90
endif

bench: $(VENV)/.installed
	$(BIN)/pip install --quiet -r benchmarks/requirements.txt
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/compare.py --chart docs/benchmark.svg

install-check: $(VENV)/.dev
	$(BIN)/python .ci/check_install.py $(PLUGINS)

$(VENV)/.installed: pyproject.toml $(PLUGINS:%=%/pyproject.toml)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e ".[models]" $(PLUGINS:%=-e ./%)
	touch $@

$(VENV)/.dev: $(VENV)/.installed requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

clean:
	rm -rf $(VENV) dist .mypy_cache .pytest_cache .ruff_cache
