# Each target does its own set-up. Packages and the sandbox need root, so for anybody else those
# steps go through sudo; the build does not.

TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
BUILT := $(TARGET_DIR)/release
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Has cargo start each test as root.
AS_ROOT := $(if $(SUDO),--config 'target."cfg(unix)".runner = "sudo"')

.PHONY: demo test test-vm bench lint sandbox build setup

demo: sandbox
	cd tests/demo && $(SUDO) $(BUILT)/sguard-sandbox -- ./demo.sh

test: sandbox
	cargo test --locked --no-fail-fast $(AS_ROOT)

test-vm: sandbox
	tests/setup.sh vm
	tests/vm/run.sh $(TARGET_DIR) $(TESTS)

bench: sandbox
	$(SUDO) $(BUILT)/sguard-bench

lint:
	tests/setup.sh build lint
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- --deny warnings
	shellcheck .ci/run tests/*.sh tests/*/*.sh

sandbox: setup
	$(MAKE) --no-print-directory build

setup:
	tests/setup.sh build sandbox

# Needs Slurm's headers and libclang. Slurm wants its plugins without the "lib" that cargo adds.
build:
	cargo build --release --locked
	cd $(BUILT) && ln -sf libjob_submit_sguard.so job_submit_sguard.so && ln -sf libspank_sguard.so spank_sguard.so
