PYTHON ?= python3
VENV ?= .venv
# The extra for the driver's CUDA version. Without a driver either will do.
CUDA ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),cu12,cu13)

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed-$(CUDA)
NATIVE := $(shell find ringkernel/_native_src -type f) cuda_src/ringkernel/wire.h cuda_src/cpu/abi.h
ON_DEVICE := tests/test_messages.py tests/test_device_code.py tests/test_state.py tests/test_ptx.py

.PHONY: demo test lint sanitize compute-sanitizer

demo: $(INSTALLED)
	$(BIN)/python examples/digits.py

test: $(INSTALLED)
	$(BIN)/python -m pytest $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The extension and the CPU backend under ThreadSanitizer and AddressSanitizer.
sanitize: $(INSTALLED)
	.ci/sanitize $(BIN)/python thread
	.ci/sanitize $(BIN)/python address

# Needs a GPU and the CUDA toolkit.
compute-sanitizer: $(INSTALLED)
	for tool in memcheck synccheck; do \
	  compute-sanitizer --tool $$tool --error-exitcode 1 $(BIN)/python -m pytest -m gpu $(ON_DEVICE) || exit; \
	done

$(INSTALLED): pyproject.toml CMakeLists.txt $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$(CUDA),demo,test,lint]'
	touch $@
