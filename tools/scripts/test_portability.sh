#!/usr/bin/env bash
# Checks other systems and CPUs, with the oldest Rust that Cargo.toml allows, from conda-forge.
# It takes about half an hour, and needs micromamba, and on Debian:
# apt-get install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
#
# Usage: test_portability.sh [check] [aarch64] [no-avx2]    (default: all three)
#        test_portability.sh arm-types    (the part of `check` that CI runs, which needs only micromamba)
set -euo pipefail
cd "$(dirname "$0")/../.."
version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml).0
arm=aarch64-unknown-linux-gnu
systems=(x86_64-pc-windows-msvc x86_64-apple-darwin aarch64-apple-darwin)

[[ $* != arm-types ]] || systems=()
toolchain=$PWD/target/rust-$version-${#systems[@]}
if [[ ! -x $toolchain/bin/cargo ]]; then
  packages=("rust=$version")
  for target in $arm "${systems[@]}"; do packages+=("rust-std-$target=$version"); done
  micromamba create --quiet --yes --no-deps --prefix "$toolchain" --channel conda-forge \
    "${packages[@]}" "rust-std-x86_64-unknown-linux-gnu=$version"
fi
export PATH=$toolchain/bin:$PATH CARGO_TARGET_DIR=$PWD/target/portability
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
rustc --version | grep -F " $version "

check() {
  for features in {,lane-model},{,tracing},{,vtune}; do
    cargo check --locked -p qgemm --features "$features"
  done
  arm-types
  for target in "${systems[@]}"; do types "$target"; done
}

# The feature `vtune`, which gemm-bench has, would need each system's C compiler.
types() {
  cargo check --locked -p qgemm -p qgemm-models -p qgemm-c --no-default-features \
    --features qgemm/lane-model,qgemm/tracing --target "$1"
}

arm-types() {
  types $arm
}

aarch64() {
  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" \
    emulated_tests --target $arm
}

no-avx2() {
  CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="qemu-x86_64 -cpu Nehalem" emulated_tests
}

# The skipped tests are of vector kernels, and would take far longer than the rest.
emulated_tests() {
  cargo test --locked --no-fail-fast -p qgemm --tests "$@" -- --skip={-model,odd_shapes}
}

steps=("$@")
[[ $# -gt 0 ]] || steps=(check aarch64 no-avx2)
for step in "${steps[@]}"; do
  [[ $step =~ ^(check|aarch64|no-avx2|arm-types)$ ]] || { echo "unknown step: $step" >&2; exit 2; }
  "$step"
done
