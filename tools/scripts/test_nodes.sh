#!/usr/bin/env bash
# Runs tests/nodes.rs in an emulated machine with two memory nodes. It checks places, not speed.
# Needs Debian with qemu-system-x86, busybox-static and cpio. It downloads a kernel, and installs nothing.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tests=$(cargo test --test nodes --no-run --message-format json | grep -oP '"executable":"\K[^"]*/nodes-[^"]*')
names=$("$tests" --list --ignored | sed -n 's/: test$//p' | xargs)
package=$(apt-cache depends linux-image-cloud-amd64 | grep -oP -m1 'Depends: \Klinux-image\S*')
(cd "$work" && apt-get download -qq "$package" && dpkg-deb -x ./*.deb kernel)

mkdir -p "$work"/root/{bin,proc,sys}
cp "$(command -v busybox)" "$work/root/bin"
cp "$tests" "$work/root/tests"
ldd "$tests" | grep -o '/\S*' | xargs cp --parents --dereference --target-directory "$work/root"
cat >"$work/root/init" <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t cgroup2 none /sys/fs/cgroup
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
for name in $names; do /tests --ignored --exact \$name; done
poweroff -f
END
chmod +x "$work/root/init"
(cd "$work/root" && find . | cpio --quiet -o -H newc >../initrd)

timeout 900 qemu-system-x86_64 -nodefaults -display none -serial stdio -no-reboot -cpu max -smp 2,sockets=2 -m 2176M \
  -object memory-backend-ram,id=large,size=2048M -numa node,nodeid=0,cpus=0,memdev=large \
  -object memory-backend-ram,id=small,size=128M -numa node,nodeid=1,cpus=1,memdev=small \
  -kernel "$work"/kernel/boot/vmlinuz-* -initrd "$work/initrd" \
  -append 'console=ttyS0 quiet panic=-1 numa_balancing=disable' </dev/null | tr -d '\r' >"$work/log"
grep -vE '^(running|test result|$)' "$work/log"
[[ $(grep -c '^test result: ok. 1 passed' "$work/log") == $(wc -w <<<"$names") ]]
