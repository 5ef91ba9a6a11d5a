#!/usr/bin/env bash
# Runs this CPU's kernels, the fused calls, the threads and packing under AddressSanitizer.
# It needs x86-64 Linux and a nightly toolchain.
set -euo pipefail
cd "$(dirname "$0")/../.."
export RUSTFLAGS=-Zsanitizer=address CARGO_TARGET_DIR=target/sanitized
# Some tests ask for more memory than there is, and expect an error.
export ASAN_OPTIONS=allocator_may_return_null=1
# The lane model has no unsafe code, and the emulator's signal handler would displace the sanitizer's.
cargo +nightly test --locked --no-fail-fast -p qgemm --target x86_64-unknown-linux-gnu \
  --test={kernels,fused,threads,arguments,reference,woq} -- --skip=-model --skip=-emulated "$@"
