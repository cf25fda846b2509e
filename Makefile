PYTHON ?= python3
VENV ?= .venv
# The extra for the driver's CUDA version. Without a driver either will do.
CUDA ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),cu12,cu13)

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed-$(CUDA)
NATIVE := $(shell find ringkernel/_native_src -type f) cuda_src/ringkernel/wire.h cuda_src/ringkernel/lanes.h cuda_src/ringkernel/trace.h cuda_src/cpu/abi.h
ON_DEVICE := $(patsubst %,tests/test_%.py,messages device_code state ptx grid giving_way jobs stencil map instances routes nn ops ops_matrices blas python_handlers debugging checkpoints devices)
# In these, warps reach one barrier from two places on purpose. synccheck reports that.
SPLIT_BARRIERS := return_early or skip_a_barrier
# These kill a process, which is slow under the sanitizer, and run no other device code.
RESTARTS := a_restart
PEERS := cupy-cuda$(CUDA:cu%=%)x 'jax[cuda$(CUDA:cu%=%)]'
SANITIZER := compute-sanitizer --error-exitcode 1 --show-backtrace device

.PHONY: demo test bench lint sanitize compute-sanitizer

demo: $(INSTALLED)
	$(BIN)/python examples/digits.py

test: $(INSTALLED)
	$(BIN)/python -m pytest $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# The test suite and every benchmark. Needs a GPU and the CUDA toolkit.
bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[$(CUDA),bench,ray,torch]' $(PEERS)
	$(BIN)/python -m bench all

# The extension and the CPU backend under ThreadSanitizer and AddressSanitizer.
sanitize: $(INSTALLED)
	.ci/sanitize $(BIN)/python thread
	.ci/sanitize $(BIN)/python address

# Needs a GPU and the CUDA toolkit.
compute-sanitizer: $(INSTALLED)
	$(SANITIZER) --tool memcheck $(BIN)/python -m pytest -m gpu $(ON_DEVICE) -k "not $(RESTARTS)" --relaunch-after-allocating
	$(SANITIZER) --tool synccheck $(BIN)/python -m pytest -m gpu $(ON_DEVICE) -k "not ($(RESTARTS) or $(SPLIT_BARRIERS))"

$(INSTALLED): pyproject.toml CMakeLists.txt $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$(CUDA),demo,test,lint]'
	touch $@
