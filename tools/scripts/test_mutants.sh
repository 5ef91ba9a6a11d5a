#!/usr/bin/env bash
# Changes validation, selection and packing in small ways, and lists the changes that no test notices.
# It needs `cargo install --locked cargo-mutants`. Further arguments go to that: try --shard 0/4.
#
# About 20 of some 800 mutants of validation and packing stay alive. They change only speed, have no
# effect, or are in code that only the vector kernels reach.
#
# Usage: test_mutants.sh validation|packing|selection [ARGUMENTS]
set -euo pipefail
cd "$(dirname "$0")/../.."
case ${1:-} in
  validation)
    files=(types/{activations,matrix}.rs quant/scheme.rs src/{shard,validate,weights}.rs src/woq/{bitsandbytes,checkpoints,gptq,layer,tensor}.rs)
    tests=(arguments woq fused reference) ;;
  packing)
    files=(quant/{codec,codes,header,layout}.rs quant/grouped/{arrangement,lines,pack}.rs)
    tests=(reference woq arguments fused) ;;
  selection)
    files=(dispatch/plan/{select,obstacle}.rs)
    tests=(selection amx) ;;
  *) sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2 ;;
esac

# Each mutant is a build, so the copy leaves out the kernels that these tests do not need.
work=$PWD/target/mutants/$1
# An interrupted run can leave the build of a mutant behind.
rm -rf "$work/tree"
mkdir -p "$work/tree"
git ls-files -z | xargs -0 cp --parents -t "$work/tree"
cd "$work/tree"
sed -i 's/opt-level = 2/opt-level = 1/' Cargo.toml
if [[ $1 != selection ]]; then
  sed -i 's/features = \["lane-model", "tracing", "vtune"\]/features = []/' Cargo.toml
  find src host types profile kernels dispatch tests -name '*.rs' -exec sed -i 's/target_arch = "x86_64"/any()/' {} +
fi
# cargo-mutants knows the mounted folders by their paths from src/.
patterns=("${files[@]/#/--file=**/}")
slow=(chunk equals_its any_mixture)
export CARGO_INCREMENTAL=1 CARGO_PROFILE_DEV_DEBUG=false  RUST_BACKTRACE=0
# Some mutants of constants make the compiler loop.
cargo mutants --build-timeout=300 --in-place --cap-lints=true --output "$work" --package qgemm "${patterns[@]}" \
  --exclude-re=tests:: --cargo-arg=--lib \
  "${tests[@]/#/--cargo-arg=--test=}" "${@:2}" -- -- "${slow[@]/#/--skip=}"
