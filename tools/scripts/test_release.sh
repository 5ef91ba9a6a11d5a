#!/usr/bin/env bash
# Checks the tile kernels of a release build with LTO, where a compiler is freest to drop the stores
# that configure them.
set -euo pipefail
cd "$(dirname "$0")/../.."
if ! grep -qsw avx2 /proc/cpuinfo; then
  echo "skipped: the tile kernels need Linux and AVX2"
  exit
fi
emulate=$(grep -qw amx_tile /proc/cpuinfo || echo --emulate-amx)

# --errors checks each precision's product, and fails if it is wrong.
lines=$(cargo run --locked --profile lto -p gemm-bench -- \
  run --backend amx $emulate --errors --json --threads 2 \
  --format q4_0,q4_1,q6_k,int4 -m 49 -n 100 -k 768)
for kernel in amx-int8-{32,32-offset,128,256,fast} amx-bf16; do
  grep -q "\"$kernel\"" <<<"$lines" || { echo "$kernel did not run"; exit 1; }
done
echo "the tile kernels of the release build are right"
