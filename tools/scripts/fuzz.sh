#!/usr/bin/env bash
# Fuzzes qgemm-models and the reader of .npy arrays. An input may take 512 MB and ten seconds.
# It needs `cargo install cargo-fuzz` and a C++ compiler.
#
# Usage: fuzz.sh [SECONDS]
set -euo pipefail
cd "$(dirname "$0")"
corpus=$PWD/../../target/fuzz/corpus
"$(python3 -c 'import cache; print(cache.python())')" write_fuzz_seeds.py "$corpus"
cd ../..
# The readers are safe code, so a sanitizer would only slow them down.
cargo fuzz run --fuzz-dir tools/fuzz --target-dir target/fuzz --sanitizer none --debug-assertions \
  readers "$corpus" -- -max_total_time="${1:-600}" -max_len=16384 -timeout=10 -rss_limit_mb=512 \
  -dict="$corpus.dict"
