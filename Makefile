PYTHON ?= python3
VENV ?= .venv
DIST ?= dist
# The extra for the driver's CUDA version. Without a driver either will do.
CUDA ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),cu12,cu13)

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed-$(CUDA)
NATIVE := $(shell find client ringkernel/_native_src cuda_src/ringkernel/wire -type f) cuda_src/cpu/abi.h cuda_src/ops/steps.h
# More workers than this only take turns on a GPU.
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=14 --dist=worksteal
in = $(patsubst %,tests/$(1)/test_%.py,$(2))
QUICK := tests/definitions $(call in,kernel,messages futures lifecycle state instances threads checkpoints) \
	$(call in,handlers,device_code) $(call in,lowering,python_handlers) $(call in,runtime,runtime) $(call in,project,api)
ON_DEVICE := tests/handlers $(call in,kernel,messages state map instances checkpoints) $(call in,runtime,routes devices) \
	$(call in,ops,ops ops_matrices blas) $(call in,nn,nn) $(call in,compiled,compiled object_kernels decoders) $(call in,device,ptx) \
	$(call in,lowering,python_handlers random_graphs tilings) $(call in,compiler,debugging)
# In these, warps reach one barrier from two places on purpose. synccheck reports that.
SPLIT_BARRIERS := return_early or skip_a_barrier
# These kill a process, which is slow under the sanitizer, and run no other device code.
RESTARTS := a_restart
# This asks for more memory than there is, on purpose. memcheck reports that.
NO_MEMORY := too_large_for_the_device
# Under the sanitizer, an update's query of the stream stalls while leases overlap. Relaunching
# after each allocation avoids that for memcheck.
STALLS := one_whole_set_of_weights
PEERS := cupy-cuda$(CUDA:cu%=%)x 'jax[cuda$(CUDA:cu%=%)]'
SANITIZER := compute-sanitizer --error-exitcode 1 --show-backtrace device

.PHONY: demo test wheel quick bench lint sanitize sanitize-thread sanitize-address compute-sanitizer

demo: $(INSTALLED)
	$(BIN)/python examples/digits.py

test: $(INSTALLED)
	$(PYTEST) $(TESTS)

# A manylinux wheel in dist/, for the Python in PYTHON. It is built from the sdist.
wheel:
	rm -rf build/wheel
	$(PYTHON) -m venv build/wheel
	build/wheel/bin/python -m pip install --quiet auditwheel build patchelf
	build/wheel/bin/python -m build --outdir build/wheel/plain . >build/wheel/log
	PATH="$$PWD/build/wheel/bin:$$PATH" auditwheel repair --wheel-dir $(DIST) build/wheel/plain/*.whl

# The definitions, the messages and a kernel's life, on the CPU backend.
quick: $(INSTALLED)
	$(PYTEST) --quiet -m 'not gpu' $(QUICK)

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
sanitize: sanitize-thread sanitize-address
sanitize-thread sanitize-address: $(INSTALLED)
	.ci/sanitize $(BIN)/python $(@:sanitize-%=%)

# Needs a GPU and the CUDA toolkit.
compute-sanitizer: $(INSTALLED)
	$(SANITIZER) --tool memcheck $(BIN)/python -m pytest -m gpu $(ON_DEVICE) -k "not ($(RESTARTS) or $(NO_MEMORY))" --relaunch-after-allocating
	$(SANITIZER) --tool synccheck $(BIN)/python -m pytest -m gpu $(ON_DEVICE) -k "not ($(RESTARTS) or $(SPLIT_BARRIERS) or $(STALLS))"

$(INSTALLED): pyproject.toml CMakeLists.txt $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$(CUDA),demo,test,lint]'
	touch $@
