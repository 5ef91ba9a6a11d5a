#!/usr/bin/env bash
# Uses the last commit as a stranger would: the README's example on the packaged crate and on a git
# URL, and gemm-bench from `cargo install`. It takes about ten minutes.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet . "$work/qgemm"
url=file://$work/qgemm
cd "$work"
export CARGO_TARGET_DIR=$work/target
unset RUSTFLAGS

cargo package --quiet --locked --manifest-path qgemm/Cargo.toml -p qgemm
mkdir package
tar -xf target/package/qgemm-*.crate -C package --strip-components 1
ls package/LICENSE-{MIT,APACHE} >/dev/null

# The example, and then the back end that a build with no flags gets.
run_example() {
  cargo new --quiet --vcs none "$1"
  sed -n '/^```rust$/,/^```$/{/^```/!p}' package/README.md |
    sed 's/^    Ok(())$/    println!("{}", gemm.plan(m, \&weights)?.backend());\n&/' >"$1/src/main.rs"
  backend=$(cd "$1" && cargo add --quiet "${@:2}" && cargo run --quiet)
  if [[ -z $backend ]] || { [[ $backend == scalar ]] && grep -qsw avx2 /proc/cpuinfo; }; then
    echo "$1 ran on '$backend'" >&2
    exit 1
  fi
  echo "$1 runs on $backend"
}
run_example from-package qgemm --path "$work/package"
run_example from-git qgemm --git "$url"

cargo install --quiet --locked --root installed --git "$url" gemm-bench
installed/bin/gemm-bench verify >verified || { cat verified; exit 1; }
tail -n 1 verified
