# make demo    set everything up and run the main job, on the GPU if there is one
# make test    the C++, Python and packaging tests
# make wheel   a wheel in dist/, for every GPU from Turing to Blackwell; needs nvcc 12.8 or newer
# make docs    the manual as a site, in build/site
# make fuzz    the fuzzers, under ASan and UBSan; needs clang 16 or newer
# make lint    clang-format, clang-tidy, ruff, mypy and actionlint; make format applies the formatters
# make bench   the benchmark against nvCOMP, and the docs' tables and plots; needs a GPU

# All but the wheel are built for this machine alone. OFF builds what "pip install ." would.
export GAPLESS_NATIVE ?= ON
export GAPLESS_CUDA ?= AUTO

PYTHON ?= python3
CLANG ?= clang++
FUZZ_OPTIMISE ?= -O1 -g1
FUZZ_FLAGS ?= -max_total_time=60
VENV := $(CURDIR)/.venv
BUILD := build/main
export PIP_DISABLE_PIP_VERSION_CHECK := 1
export PATH := $(VENV)/bin:$(PATH)

find_sources = $(shell find $(1) -type f -not -name '*.pyc')
PACKAGE_SOURCES := CMakeLists.txt pyproject.toml $(call find_sources,cmake include python src)
CXX_SOURCES := $(filter %.h %.c %.hpp %.cpp %.cuh %.cu,$(call find_sources,bench examples include python src tests))

# Builds in folder $(1), with the variables $(2). pip shows the progress only when it is verbose.
build_wheel = rm -rf $(1)/dist && $(2) $(VENV)/bin/pip wheel --verbose --no-deps \
  --config-settings build-dir=$(1) --wheel-dir $(1)/dist .

.PHONY: demo test test-cpp test-python test-packaging test-threads test-sanitizer test-fresh
.PHONY: test-aarch64 wheel docs fuzz lint format bench cpp clean

demo: $(VENV)/.gapless
	gapless demo

wheel: | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet auditwheel patchelf
	$(call build_wheel,build/wheel,GAPLESS_RELEASE=1)
	auditwheel repair --wheel-dir dist build/wheel/dist/*.whl

docs: | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet -r docs/requirements.txt
	NO_MKDOCS_2_WARNING=1 mkdocs build --strict

test: test-cpp test-python test-packaging

# The third run takes the paths of a vGPU, of WSL2, of an sm_80 card, and of a rank that is not on GPU 0.
test-cpp: cpp
	$(BUILD)/tests/cpp/gapless_tests
	GAPLESS_GDRCOPY=$(BUILD)/tests/cpp/libgdr_stand_in.so $(BUILD)/tests/cpp/gapless_tests \
	  --gtest_filter='Immediate.*'
	GAPLESS_WITHOUT=memory_pools,registered_host_pointers,default_device,bulk_copies,large_shared_memory $(BUILD)/tests/cpp/gapless_tests \
	  --gtest_filter='Machines*:Lifetime.*:NoStall.*:WithinHost*:Store.*/gpu:OutOfMemory.*/gpu:Soak.*/gpu:Peer*:Bounded.Many*/gpu:Bounded.EachPath*/gpu:Bounded.EveryShape*/gpu:Linear.*/gpu:Experts.*/gpu:NoStallWith*'
	ctest --test-dir $(BUILD) --output-on-failure -R standalone_header
	$(BUILD)/examples/round_trip
	$(BUILD)/checkpoint
	$(BUILD)/examples/fwi/fwi check

test-python: cpp $(VENV)/.gapless
	PATH=$(CURDIR)/$(BUILD)/examples/fwi:$$PATH pytest -n auto --maxprocesses 8 --dist worksteal

test-packaging: cpp $(VENV)/.gapless
	tests/packaging/run $(BUILD)

test-fresh:
	tests/packaging/fresh

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-aarch64: $(VENV)/.tools $(VENV)/.gapless
	cmake -S . -B build/aarch64 -G Ninja -DGAPLESS_CUDA=OFF -DGAPLESS_INSTALL=OFF -DCMAKE_SYSTEM_NAME=Linux \
	  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	cmake --build build/aarch64
	aarch64-linux-gnu-g++ -std=c++20 -Iinclude tests/aarch64/transcode.cpp build/aarch64/libgapless.a \
	  -o build/aarch64/transcode
	pytest -o pythonpath=tests/python tests/aarch64

# CUPTI and compute-sanitizer exclude each other, so this leaves out the no-stall tests. It also
# leaves out those that make very many calls to test the host's code.
test-sanitizer: cpp
	compute-sanitizer --error-exitcode 1 $(BUILD)/tests/cpp/gapless_tests \
	  --gtest_filter='*/gpu:EveryCodec*_gpu:Copy.Random*:Copy.TheKernel*-OutOfMemory.*:Soak.*:Store.SpillFiles*:Store.TheHeap*'
	compute-sanitizer --error-exitcode 1 --tool racecheck --kernel-name kns=gapless $(BUILD)/tests/cpp/gapless_tests \
	  --gtest_filter='Damage.Mutated*/gpu:Linear.Matches*/gpu:Experts.Each*/gpu:Gather.Gives*/gpu:Matrix.EveryKind*/gpu:RoundTrip.EveryKind*/gpu:Bounded.EachPath*/gpu:LosslessLorenzo.Every*/gpu:Difference.Any*/gpu'

test-threads: $(VENV)/.tools
	cmake -S . -B build/threads -G Ninja -DGAPLESS_CUDA=OFF -DGAPLESS_NATIVE=ON -DGAPLESS_BUILD_TESTS=ON \
	  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=thread"
	cmake --build build/threads
	setarch -R build/threads/tests/cpp/gapless_tests --gtest_filter='*Threads*:Store.*:Staging.*:Host*:Trace.*:WithinHost*-*Death*'

fuzz: $(VENV)/.tools
	cmake -S . -B build/fuzz -G Ninja -DGAPLESS_CUDA=OFF -DGAPLESS_INSTALL=OFF -DGAPLESS_BUILD_FUZZERS=ON \
	  -DCMAKE_CXX_COMPILER=$(CLANG) -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$(FUZZ_OPTIMISE)"
	cmake --build build/fuzz
	tests/fuzz/run build/fuzz $(FUZZ_FLAGS)

lint: $(VENV)/.tools $(VENV)/.gapless
	clang-format --dry-run --Werror $(CXX_SOURCES)
	ruff format --check
	ruff check
	mypy
	if command -v actionlint; then actionlint .github/workflows/*; else echo "actionlint: skipped"; fi
	.ci/tidy $(filter %.c %.cpp %.cu,$(CXX_SOURCES))

format: $(VENV)/.tools
	clang-format -i $(CXX_SOURCES)
	ruff check --fix-only
	ruff format

bench: cpp $(VENV)/.gapless
	$(BUILD)/bench/copy_bench
	pip install --quiet -r bench/requirements.txt
	python bench/lossless.py -o docs/lossless.json
	python bench/bounded.py -o docs/bounded.json
	python bench/scaling.py -o docs/scaling.json
	PYTHONPATH=examples python bench/timeline.py -o docs/timeline.json
	python bench/linear.py -o docs/linear.json
	python bench/real_data.py -o docs/real_data.json
	python bench/report.py
	python bench/cpu.py
	python bench/layouts.py
	GAPLESS_WITHOUT=large_shared_memory python bench/layouts.py
	python bench/masks.py
	python bench/value_kinds.py
	python bench/ratios.py
	python bench/optimizer_steps.py --mid-run
	PYTHONPATH=examples python bench/zstd_loop.py
	python bench/torch_model.py
	python bench/generation.py
	python bench/experts.py
	python bench/loading.py
	python bench/diffusion.py
	python bench/hdf5_files.py
	python examples/jax_gradient.py --size 320 --steps 400
	python bench/dask_paths.py
	python bench/dask_rechunk.py
	python examples/dask_merge.py

cpp: $(VENV)/.tools
	cmake -S . -B $(BUILD) -G Ninja -DGAPLESS_BUILD_TESTS=ON \
	  -DGAPLESS_NATIVE=$(GAPLESS_NATIVE) -DGAPLESS_CUDA=$(GAPLESS_CUDA) $(CMAKE_FLAGS)
	cmake --build $(BUILD)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.gapless: $(PACKAGE_SOURCES) | $(VENV)/bin/python
	$(call build_wheel,build/package)
	$(VENV)/bin/pip uninstall --quiet --quiet --yes gapless
	$(VENV)/bin/pip install --quiet --no-compile build/package/dist/*.whl
	touch $@

$(VENV)/.tools: tests/requirements.txt | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet -r $<
	touch $@

clean:
	rm -rf build $(VENV)
