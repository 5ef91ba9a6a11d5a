#!/usr/bin/env bash
# Runs the reference, the AVX2 kernels and the sharing of Y between threads under Valgrind's Memcheck,
# which also sees reads of memory that was never written. It has no AVX-512.
# On Debian it needs: apt-get install valgrind
set -euo pipefail
cd "$(dirname "$0")/../.."
# Valgrind runs one thread at a time, and without fairness one that spins starves the others.
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="valgrind -q --error-exitcode=1 --fair-sched=yes"
# Valgrind does not survive the emulator. The other skipped tests take many minutes there, or wait for threads to overlap.
cargo test --locked --no-fail-fast --test={fused,threads,arguments,reference,woq} -- \
  --skip={-emulated,later_slabs,share_one_gemm,the_rayon_executor,never_rests} "$@"
