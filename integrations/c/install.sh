#!/usr/bin/env bash
# Builds the C library, and installs it with its header and its files for pkg-config and CMake.
# It needs Linux and binutils.
#
# Usage: install.sh PREFIX [ARCHIVE]
# ARCHIVE is a libqgemm_c.a that cargo has already built. DESTDIR is put before every path.
set -euo pipefail
if [[ $# -lt 1 || $# -gt 2 || -z $1 || $1 == -* ]]; then
  echo "usage: $0 PREFIX [ARCHIVE]" >&2
  exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
root=${DESTDIR:-}$(realpath -ms "$1")
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$here/../../Cargo.toml")
soname=libqgemm.so.${version%%.*}
system_libraries="-lpthread -ldl -lm"
mkdir -p "$root/include" "$root/lib/pkgconfig" "$root/lib/cmake/qgemm"

archive=${2:-}
if [[ -z $archive ]]; then
  archive=$(cargo build --release --locked --manifest-path "$here/Cargo.toml" \
    --message-format json-render-diagnostics | grep -o '[^"]*/libqgemm_c\.a')
fi

# Rust's archive shows all of its runtime, which would clash with any other Rust library in a
# program. So both libraries are made from one object in which only the header's functions show.
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
grep -v '^ *[/*]' "$here/include/qgemm.h" | grep -oP '\bqgemm_\w+(?=\()' >"$work/symbols"
mapfile -t wanted < <(sed 's/^/--require-defined=/' "$work/symbols")
ld -r --gc-sections --force-group-allocation "${wanted[@]}" "$archive" -o "$work/qgemm.o"
objcopy --keep-global-symbols="$work/symbols" --strip-debug -R .llvmbc -R .llvmcmd "$work/qgemm.o"
ar rcs "$work/libqgemm.a" "$work/qgemm.o"
# shellcheck disable=SC2086
"${CC:-cc}" -shared -Wl,-soname,"$soname",-z,defs,--gc-sections "$work/qgemm.o" \
  $system_libraries -o "$work/libqgemm.so.$version"

install -m 644 "$here/include/qgemm.h" "$root/include"
install -m 644 "$work/libqgemm.a" "$root/lib"
install "$work/libqgemm.so.$version" "$root/lib"
ln -sf "libqgemm.so.$version" "$root/lib/$soname"
ln -sf "$soname" "$root/lib/libqgemm.so"
fill() {
  sed "s/@VERSION@/$version/; s/@SONAME@/$soname/; s/@LIBRARIES@/$system_libraries/" \
    "$here/packaging/$1.in" >"$root/lib/$2/$1"
}
fill qgemm.pc pkgconfig
fill qgemm-config.cmake cmake/qgemm
fill qgemm-config-version.cmake cmake/qgemm
echo "installed qgemm $version in $root"
