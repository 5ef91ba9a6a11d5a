#!/usr/bin/env bash
# Runs the AMX kernels' tests and `gemm-bench verify` on Intel's emulator instead of ours.
# It has not been tried with a real SDE.
set -euo pipefail
cd "$(dirname "$0")/../.."
runner=$PWD/tools/scripts/sde_runner.sh
"$runner" /bin/true
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=$runner

# Naming the back end makes it an error if the library finds no AMX there.
cargo run --release -- verify --backend amx
cargo test --release --package qgemm --test kernels -- amx- --skip=-model
cargo test --release --package qgemm --test selection --test threads
