# Each target does its own set-up. CMake does the building; docs/testing.md explains the tests.
BUILD ?= build
VENV ?= .venv
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
BENCH_FLAGS ?=
ZOO_FLAGS ?=
FUZZ_SECONDS ?= 1200
FUZZ_FLAGS ?= -O1
PREFIX ?= /usr/local

PYTHON = $(VENV)/bin/python
CONFIGURE = cmake -S . -B $(BUILD) --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF $(CMAKE_FLAGS)
COMPILE = MAKEFLAGS=--no-print-directory cmake --build $(BUILD) --parallel $(JOBS)
PYTEST = -m pytest -q --junitxml=$(BUILD)/$@.xml $(PYTEST_FLAGS)
BUILD_PACKAGES = gcc libc6-dev binutils cmake libxxhash-dev libjansson-dev libstb-dev zlib1g-dev
TEST_PACKAGES = $(BUILD_PACKAGES) g++ libcmocka-dev locales python3-dev python3-venv dataset-fashion-mnist graphviz chromium \
  libpcre2-8-0 libutf8proc-dev clang pkg-config libllvm15 ocl-icd-libopencl1 pocl-opencl-icd \
  openmpi-bin mpich iproute2
CROSS_PACKAGES = qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-linux-gnueabihf \
  libc6-dev-armhf-cross
FULL_PACKAGES = $(CROSS_PACKAGES) python-matplotlib-data
export TENTER_BUILD = $(BUILD)

.PHONY: all demo test test-programs test-full test-gpu gpu-bundle bench clean
.PHONY: fuzz test-long install dist zoo
.NOTPARALLEL:

all:
	@tools/install-packages $(BUILD_PACKAGES)
	@$(CONFIGURE)
	@$(COMPILE)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

# The source archive, of the latest commit.
RELEASE = tenter-$(shell sed -n 's/^project.tenter VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)
dist:
	@mkdir -p $(BUILD)
	git archive --prefix=$(RELEASE)/ --output=$(BUILD)/$(RELEASE).tar.gz HEAD

DEMO = examples/digits/digits.onnx --input image=examples/digits/image.npy
demo: all
	@printf '\nWhich digit is this?\n'
	@cat examples/digits/image.txt
	$(BUILD)/tenter run $(DEMO)
	@echo
	$(BUILD)/tenter bench $(DEMO) --profile

test-programs:
	@tools/install-packages $(TEST_PACKAGES)
	@$(CONFIGURE) -DTENTER_TESTS=ON
	@$(COMPILE)

test: test-programs $(VENV)/has-test
	@(cd $(BUILD) && ctest --parallel $(JOBS) --output-on-failure); status=$$?; \
	  $(PYTHON) $(PYTEST) && exit $$status

test-full: test-programs $(VENV)/has-full
	@tools/install-packages $(FULL_PACKAGES)
	@$(PYTHON) $(PYTEST) -m 'full and not long'

test-long: test-programs $(VENV)/has-full
	@tools/install-packages $(FULL_PACKAGES)
	@$(PYTHON) $(PYTEST) -m long

fuzz: $(VENV)/has-test
	@tools/install-packages $(TEST_PACKAGES) libclang-rt-dev
	@cmake -S . -B $(BUILD)/fuzz --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF -DTENTER_TESTS=ON \
	  -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=None -DTENTER_SANITIZE=address,undefined,fuzzer-no-link \
	  -DCMAKE_C_FLAGS='$(FUZZ_FLAGS) -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION'
	@MAKEFLAGS=--no-print-directory cmake --build $(BUILD)/fuzz --parallel $(JOBS) --target fuzz_onnx fuzz_arrays fuzz_gguf
	@$(PYTHON) tests/fuzz/run.py $(BUILD)/fuzz $(FUZZ_SECONDS)

bench: all $(VENV)/has-full
	@tools/install-packages dataset-fashion-mnist
	@$(PYTHON) -m bench $(BENCH_FLAGS)

# Python's bindings are built only where its headers are.
zoo: $(VENV)/has-full
	@tools/install-packages $(BUILD_PACKAGES) python3-dev
	@$(CONFIGURE)
	@$(COMPILE)
	@$(PYTHON) -m bench.applications $(ZOO_FLAGS)

# $(VENV)/has-NAME: the environment holds requirements/NAME.txt.
$(VENV)/has-%: requirements/%.txt requirements/test.txt
	@tools/install-packages python3-venv
	@test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --no-compile --requirement $<
	@touch $@

# The bundle is all that a GPU machine needs beside this checkout and a python3 with PyTorch, ONNX
# Runtime and pytest. There, `make test-gpu BUNDLE=FOLDER` builds and installs nothing.
# Its C programs are the random graphs, and those that otherwise run on the CUDA mock.
MOCK_PROGRAMS = $(shell sed -n 's/^add_mock_test.\([a-z0-9_]*\).*/\1/p' tests/CMakeLists.txt)
GPU_PROGRAMS = $(sort compile_random_graphs $(MOCK_PROGRAMS))
gpu-bundle: test-programs
	@rm -rf $(BUILD)/gpu && mkdir -p $(BUILD)/gpu/tests $(BUILD)/gpu/examples
	@cp $(BUILD)/examples/fashion_mnist $(BUILD)/examples/train_gpt $(BUILD)/gpu/examples
	@cp $(addprefix $(BUILD)/examples/,classify cifar10 gan train_classifier) $(BUILD)/gpu/examples
	@cp $(BUILD)/tenter $(BUILD)/libtenter.so $(BUILD)/libtenter.so.0 $(BUILD)/gpu
	@mkdir $(BUILD)/gpu/python && cp -rL $(BUILD)/python/tenter* $(BUILD)/gpu/python
	@cp $(addprefix $(BUILD)/tests/,$(GPU_PROGRAMS)) $(BUILD)/gpu/tests
	@cp "$$(cc -print-file-name=libcmocka.so.0)" "$$(cc -print-file-name=libjansson.so.4)" \
	  $(BUILD)/gpu

# The C programs run beside pytest, which has several workers if pytest-xdist is installed.
PROGRAM_JOBS = $(shell expr $(JOBS) / 4 + 1)
PYTEST_JOBS = $(shell $(PYTHON) -c 'import xdist; print("-n", $(JOBS) // 2 + 1)' 2>/dev/null)
RUN_WHOLE = said=$$($$0 2>&1); status=$$?; printf "\n%s\n%s\n" "$$0" "$$said"; test $$status = 0
ifdef BUNDLE
test-gpu: PYTHON = python3
else
test-gpu: BUNDLE = $(BUILD)/gpu
test-gpu: gpu-bundle $(VENV)/has-full
endif
test-gpu:
	@$(BUNDLE)/tenter bench examples/digits/digits.onnx --device cuda --runs 1 >/dev/null
	@export LD_LIBRARY_PATH=$(abspath $(BUNDLE))$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}; \
	  ls $(BUNDLE)/tests/* | TENTER_DEVICE=cuda xargs -n 1 -P $(PROGRAM_JOBS) sh -c '$(RUN_WHOLE)' & \
	  TENTER_BUILD=$(BUNDLE) $(PYTHON) $(PYTEST) $(PYTEST_JOBS) -m 'gpu and not long'; status=$$?; \
	  wait $$! && exit $$status

clean:
	rm -rf $(BUILD)
