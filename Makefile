PYTHON ?= python3
VENV ?= .venv
CASES ?= ../shared
BIN := $(VENV)/bin
PLUGINS := webnn_cpu webnn_opencl webnn_openvino plugins/onnx webnn_dml plugins/tflite plugins/opencv
HEAVY_PLUGINS := plugins/torch plugins/coreml
HEAVY_TESTS := tests/torch tests/coreml
ACTIONLINT := $(abspath $(VENV))/actionlint
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1
export HF_HUB_DISABLE_TELEMETRY := 1
# The packages are installed in place, so each new process would otherwise compile their source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-heavy test-clients test-oclgrind test-windows test-full lint conformance \
	test-arm test-webgpu install-check bench gpu-check docs clean

demo: $(VENV)/.installed
	$(BIN)/webnn devices
	$(BIN)/webnn classify examples/chelsea.png --layout nchw
	$(BIN)/webnn classify examples/chelsea.png --layout nhwc

test: $(VENV)/.dev
	$(PYTEST) -m "not heavy" $(HEAVY_TESTS:%=--ignore=%)

# What needs PyTorch or coremltools.
test-heavy: $(VENV)/.heavy
	$(PYTEST) $(HEAVY_TESTS)
	$(PYTEST) -m heavy $(HEAVY_TESTS:%=--ignore=%)

# Real clients of ONNX Runtime on the stand-in, where it is not installed. Silero VAD needs PyTorch.
test-clients: $(VENV)/.heavy
	$(BIN)/python benchmarks/clients.py --check rapidocr magika silero

test-oclgrind: $(VENV)/.dev
	.ci/oclgrind $(BIN)/python

test-windows: $(VENV)/.dev
	PYTHON=$(abspath $(BIN))/python CASES=$(CASES) .ci/windows $(if $(WEBNN_TEST_FULL),--full)

test-arm: $(VENV)/.dev
	PYTHON=$(abspath $(BIN))/python CASES=$(CASES) .ci/arm

test-webgpu: $(VENV)/.dev
	PYTHON=$(abspath $(BIN))/python CASES=$(CASES) .ci/webgpu

# Everything, with no sampling. It takes hours.
test-full:
	WEBNN_TEST_FULL=1 $(MAKE) test test-heavy test-clients conformance install-check \
		test-oclgrind test-windows test-arm test-webgpu

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
ifeq ($(shell command -v micromamba),)
	@echo "Skipped: actionlint, which checks .github/workflows, is installed with micromamba."
else
	test -x $(ACTIONLINT)/bin/actionlint || micromamba create -qy -c conda-forge -p $(ACTIONLINT) actionlint
	$(ACTIONLINT)/bin/actionlint .github/workflows/*.yml
endif

# Every backend on the outside cases, each with the share that must pass without fallback.
CONFORMANCE = $(BIN)/webnn conformance --no-table --cases $(CASES)/wpt --cases $(CASES)/cases
TAILS = $(BIN)/webnn conformance --no-table --cases $(CASES)/faults/wpt_2026
conformance: $(VENV)/.dev
ifeq ($(wildcard $(CASES)/wpt),)
	@echo "Skipped: there are no web-platform-tests cases in $(CASES)/wpt; set CASES."
else
	$(CONFORMANCE) --backend reference --require 100
	$(CONFORMANCE) --backend cpu --require 98 --batch 32
	$(CONFORMANCE) --backend opencl --require 98 --batch 24 $(if $(WEBNN_TEST_FULL),,--sample 300)
	$(CONFORMANCE) --backend openvino --device-type cpu --require 90 $(if $(WEBNN_TEST_FULL),,--sample 600)
	$(CONFORMANCE) --backend onnxruntime --device-type cpu --require 90
	$(TAILS) --backend reference --require 100
	$(TAILS) --backend cpu --require 100
	$(TAILS) --backend opencl --require 100 --batch 29
	$(TAILS) --backend openvino --device-type cpu
	$(TAILS) --backend onnxruntime --device-type cpu
endif

install-check: $(VENV)/.dev
	$(BIN)/python .ci/check_install.py $(PLUGINS)
	$(BIN)/python .ci/check_new_backend.py

FIGURES := benchmarks/.work
# The README's chart, and the figures behind it.
bench: $(VENV)/.bench $(FIGURES)/smollm2/model.onnx
	$(BIN)/python benchmarks/compare.py --json $(FIGURES)/compare.json \
		--engines "webnn cpu" "ONNX Runtime" OpenVINO "OpenCV DNN"
	$(BIN)/python benchmarks/shapes.py --json $(FIGURES)/shapes.json
	$(BIN)/python benchmarks/quantized.py --json $(FIGURES)/quantized.json
	$(BIN)/python benchmarks/generation.py --json $(FIGURES)/generation.json --model $(FIGURES)/smollm2
	$(BIN)/python benchmarks/chart.py $(FIGURES) docs/benchmark.svg

# Only this file needs the builder, so it stays out of the environment.
$(FIGURES)/smollm2/model.onnx: | $(VENV)/.heavy
	$(BIN)/pip install --quiet --no-deps --target $(FIGURES)/builder onnxruntime-genai onnx-ir
	PYTHONPATH=$(FIGURES)/builder $(BIN)/python -m onnxruntime_genai.models.builder -p int4 -e cpu \
		-m HuggingFaceTB/SmolLM2-135M-Instruct -o $(@D) -c $(FIGURES)/builder/cache \
		--extra_options hf_token=false

gpu-check: $(VENV)/.installed
	$(BIN)/python benchmarks/gpu.py

# The manual, in site/. Any warning fails the build.
docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

$(VENV)/.installed: pyproject.toml $(PLUGINS:%=%/pyproject.toml)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e ".[models]" $(PLUGINS:%=-e ./%)
	touch $@

$(VENV)/.dev: $(VENV)/.installed requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/python .ci/opencl_driver.py
	touch $@

$(VENV)/.heavy: $(VENV)/.dev requirements-heavy.txt $(HEAVY_PLUGINS:%=%/pyproject.toml)
	$(BIN)/pip install --quiet -r requirements-heavy.txt $(HEAVY_PLUGINS:%=-e ./%)
	touch $@

$(VENV)/.bench: benchmarks/requirements.txt | $(VENV)/.installed
	$(BIN)/pip install --quiet -r benchmarks/requirements.txt
	touch $@

$(VENV)/.docs: requirements-docs.txt | $(VENV)/.installed
	$(BIN)/pip install --quiet -r requirements-docs.txt
	touch $@

clean:
	rm -rf $(VENV) .wine .arm .webgpu dist site .mypy_cache .pytest_cache .ruff_cache
