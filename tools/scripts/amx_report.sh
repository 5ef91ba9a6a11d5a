#!/usr/bin/env bash
# Checks and times AMX on this machine, beside ggml and AVX-512, and prints a report in Markdown.
# Run it on an idle machine. It needs Python 3.11.4 or later and a C++ compiler that knows AMX.
set -euo pipefail
cd "$(dirname "$0")/../.."
cargo build --release --package gemm-bench --package peers
failures=0

# Prints a command and its output under a heading. A failure is part of the report.
section() {
  local title=$1 package=$2 output
  shift 2
  echo "Running: $title" >&2
  output=$(cargo run --quiet --release --package "$package" -- "$@" 2>&1) || {
    title+=" (FAILED)"
    failures=$((failures + 1))
  }
  printf '\n## %s\n\n```text\n$ %s %s\n%s\n```\n' "$title" "$package" "$*" \
    "$(grep -v -e ' ok$' -e ' \.\.\.$' <<<"$output")"
}

printf '# qgemm on AMX\n\n- qgemm %s\n- %s\n- %s\n- %s\n' \
  "$(git describe --always --dirty 2>/dev/null || echo unknown)" \
  "$(rustc --version)" "$(c++ --version | sed -n 1p)" "$(uname -srm)"
section Machine gemm-bench info --backend amx
if ((failures)); then
  exit 1
fi
section Correctness gemm-bench verify --backend amx
speed() {
  section "$1" peers --backend amx --versus avx512 --seconds 2 "${@:2}"
}
speed Int8 --format q4_0,q4_1,q8_0
speed Int8Fast --format q4_0,q8_0 --precision int8-fast
speed Bf16 --format q4_0,bf16 --precision bf16
speed "Groups" --format int4 --group 64,128 --alone
for precision in int8 int8-fast bf16; do
  section "Where tiles start to pay, $precision" peers --backend amx --versus avx512 --alone \
    --seconds 0.5 --precision $precision -m 4,5,8,12,16,17,24,33,48,65,128
done
speed "All cores" --threads "$(nproc)" -m 512
exit $((failures > 0))
