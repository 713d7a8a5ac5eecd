# Each target does its own set-up. Packages and the sandbox need root, so for anybody else those
# steps go through sudo; the build does not.

TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
BUILT := $(TARGET_DIR)/release
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# The build that the end-to-end tests run: debug, which is quick to make, or release, which ships.
BUILD := debug
PASSED_ON := NEXTEST,SLURM_CONF,SGUARD_TEST_BUILD,SGUARD_TEST_SLURM,SGUARD_TEST_SCIENCE
# Has cargo start each test as root.
AS_ROOT := $(if $(SUDO),--config 'target."cfg(unix)".runner = "sudo --preserve-env=$(PASSED_ON)"')
NEXTEST_DIR := $(TARGET_DIR)/nextest
export PATH := $(PATH):$(NEXTEST_DIR)/bin
# Always the whole workspace: a part of it has other features, so cargo would compile it again.
TEST := SGUARD_TEST_BUILD=$(BUILD) cargo nextest run --locked --workspace $(AS_ROOT)
# Installing waits for the network, and compiling for the processor, so they run side by side.
SIDE_BY_SIDE = $(MAKE) --no-print-directory --jobs
# Those that lean most on what differs between Slurm's releases. `make test-all` has the rest.
SLURM_FACING := submit:: changes:: ways_in:: node:: script_steps an_ssh_session a_job_reaches \
    the_marker_is each_node_and a_run_that_a_requeue a_mig_instance a_job_with_a_shard finishes_an_epilog \
    whatever_runs_on_a_grant jobs_wait_with_a_reason names_are_judged signed_files \
    sbcast:: srun_shows_output hidden_jobs:: a_restart_requeues a_job_that_meets_a_fault jobs_come_and_go \
    starts_just_before each_task_of_an_array_keeps only_one_users_jobs a_user_sees_edits
OTHER_SLURM := $(filter-out 22.05,$(SLURM))
# Outside /home, as the sandbox has its own.
COSIGN := /opt/sguard-cosign
SUBMITIT := /opt/sguard-submitit
SKIPPED = $$(tests/skipped.sh $(COSIGN))

# The Slurm to build against: the one on the search path, unless this names another.
SLURM_PREFIX ?= $(patsubst %/bin/sinfo,%,$(realpath $(shell command -v sinfo)))
ifneq ($(filter-out /usr,$(SLURM_PREFIX)),)
export SLURM_PREFIX
endif
PARTS ?= common controller node
# Debian's headers are not for a site that has its own.
HEADERS := $(or $(SLURM_INCLUDE),$(or $(SLURM_PREFIX),/usr)/include)/slurm/slurm.h
PREPARE := $(if $(shell command -v apt-get),tests/setup.sh $(if $(wildcard $(HEADERS)),compiler,build),:)

.PHONY: deb rpm install soak test-packages demo test test-all test-installed test-release test-science test-vm test-gpu gpu-test bench lint sandbox build setup headers demo-build test-setup test-tools test-build

demo: headers
	$(SIDE_BY_SIDE) setup demo-build
	cd tests/demo && $(SUDO) $(TARGET_DIR)/debug/sguard-sandbox -- ./demo.sh

demo-build:
	cargo build --locked --workspace --exclude sguard-e2e

# With SLURM set, the first step fetches that release while it compiles.
test:
	$(MAKE) --no-print-directory test-installed SLURM=24.11
	$(MAKE) --no-print-directory test-release SLURM=24.11 TESTS="$(SLURM_FACING)"

test-all:
	$(MAKE) --no-print-directory test-installed BUILD=release
	$(MAKE) --no-print-directory test-release BUILD=release SLURM=24.11
	$(MAKE) --no-print-directory test-release BUILD=release SLURM=testing

test-installed: test-setup
	tests/assemble.sh $(TARGET_DIR)
	$(TEST) -- $(SKIPPED) $(TESTS)
	cargo test --locked --workspace --doc --quiet

test-release: test-setup
	$(if $(OTHER_SLURM),tests/slurm-release.sh $(SLURM) $(TARGET_DIR) $(BUILD))
	SGUARD_TEST_SLURM=$(SLURM) $(TEST) --test e2e -- --include-ignored --skip dm_crypt --skip packages:: \
	    $(SKIPPED) $(TESTS)

test-setup: headers
	$(SIDE_BY_SIDE) test-tools test-build

test-tools:
	tests/setup.sh sandbox test releases
	tests/cosign.sh $(COSIGN)
	tests/python-tools.sh $(SUBMITIT) submitit==1.5.4
	tests/nextest.sh $(NEXTEST_DIR)
	$(if $(OTHER_SLURM),tests/slurm-release.sh $(SLURM) $(TARGET_DIR))

# `cargo test` alone builds neither the plugins nor all programs.
test-build: $(if $(filter release,$(BUILD)),build)
	cargo build --locked --workspace --lib --bins --tests

deb rpm:
	$(PREPARE) $(filter rpm,$@)
	$(MAKE) --no-print-directory build
	BUILT=$(BUILT) packaging/package.sh $@ $(TARGET_DIR)/packages

# It builds only where there is a cargo, which root under sudo often lacks.
install:
	$(if $(shell command -v cargo),$(PREPARE) && $(MAKE) --no-print-directory build)
	BUILT=$(BUILT) packaging/install.sh $(PARTS)

test-packages: test-setup
	$(TEST) --test e2e -- --ignored packages::

soak: sandbox
	tests/setup.sh test soak
	$(SUDO) $(BUILT)/sguard-soak $(PART)

# A conda-forge environment, outside /home, as the sandbox has its own.
SCIENCE ?= /opt/sguard-science
test-science: test-setup
	tests/setup.sh vm science
	test -d $(SCIENCE) || $(SUDO) micromamba create --yes --prefix $(SCIENCE) --channel conda-forge \
	    python=3.12 apptainer conda huggingface_hub pip pytorch-cpu
	tests/python-tools.sh $(SCIENCE) dask-jobqueue jupyterlab parsl ray selenium snakemake \
	    snakemake-executor-plugin-slurm tensorboard
	SGUARD_TEST_SCIENCE=$(SCIENCE) $(TEST) --test science --test ondemand -- --ignored

test-vm: sandbox
	tests/setup.sh vm
	tests/vm/run.sh $(TARGET_DIR) $(TESTS)

# Neither needs Slurm or root. The folder runs on any machine with NVIDIA's driver and as new a glibc.
gpu-test:
	cargo build --release --locked --package sguard-gpu-test
	install -D --target-directory=$(TARGET_DIR)/gpu-test $(BUILT)/sguard-gpu-test $(BUILT)/gpu-marker

test-gpu: $(if $(shell command -v cargo),gpu-test)
	$(TARGET_DIR)/gpu-test/sguard-gpu-test

bench: sandbox
	tests/setup.sh test
	tests/cosign.sh $(COSIGN)
	$(SUDO) $(BUILT)/sguard-bench $(FIGURES)

lint:
	tests/setup.sh build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck .ci/run packaging/sattach packaging/*.sh slurm-conf/*.sh tests/*.sh tests/*/*.sh ondemand/*/template/*.sh
	flake8 --max-line-length=100 ondemand tests/ondemand
	mypy --cache-dir=/dev/null --strict --no-site-packages --ignore-missing-imports --allow-subclassing-any \
	    ondemand/jupyterlab/template/serve.py

sandbox: setup
	$(MAKE) --no-print-directory build
	$(if $(OTHER_SLURM),tests/slurm-release.sh $(SLURM) $(TARGET_DIR) release)

setup:
	tests/setup.sh build sandbox

headers:
	tests/setup.sh build

# Needs Slurm's headers and libclang. Slurm and PAM want plugins without the "lib" that cargo adds.
build:
	cargo build --release --locked --workspace
	cd $(BUILT) && for name in job_submit job_container spank pam; do ln -sf lib$${name}_sguard.so $${name}_sguard.so; done
