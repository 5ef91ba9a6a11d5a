#!/usr/bin/env bash
# Runs the AVX-512 kernels' real instructions on an emulated Ice Lake, for machines that lack them.
# It boots Debian's kernel in Bochs, and takes about 20 minutes. On Debian 12 it needs:
#   apt-get install bochs bochs-term bochsbios vgabios busybox-static cpio isolinux \
#     syslinux-common xorriso
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{root/bin,root/proc,iso/isolinux}

# Copies a test program into the guest, with the libraries that it needs.
add_test() {
  local name=$1 program
  shift
  program=$(cargo test --release --no-run --package qgemm "$@" 2>&1 | sed -n 's/.*Executable.*(\(.*\))/\1/p')
  cp "$program" "$work/root/$name"
  ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --target-directory "$work/root"
}
add_test unit --lib
add_test kernels --test kernels

cd "$work"
cp /bin/busybox root/bin/
cat >root/init <<'EOF'
#!/bin/busybox sh
# These would take hours here. The lane model runs them.
SLOW="--skip=many_tasks --skip=any_buffer --skip=long_k --skip=one_hot --skip=random_products --skip=non_finite_activation"
/bin/busybox mount -t proc proc /proc
/bin/busybox grep -q avx512_vnni /proc/cpuinfo && /unit && /kernels avx512 --skip=-model $SLOW && echo PASSED
/bin/busybox sleep 1 # The serial port is still sending.
/bin/busybox poweroff -f
EOF
chmod +x root/init
(cd root && find . | cpio --quiet --create --format newc) >iso/initrd

apt-get download "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p')"
dpkg --extract linux-image-*.deb kernel
cp kernel/boot/vmlinuz-* iso/vmlinuz
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 iso/isolinux/
# The guest does without XSAVEC, XSAVES, FSRM and protection keys, which the tests do not need.
cat >iso/isolinux/isolinux.cfg <<'EOF'
default linux
label linux
kernel /vmlinuz
append initrd=/initrd console=ttyS0,115200 quiet mitigations=off nokaslr clearcpuid=321,323,580,515 cryptomgr.notests
EOF
xorriso -as mkisofs -quiet -o boot.iso -b isolinux/isolinux.bin -c isolinux/boot.cat \
  -no-emul-boot -boot-load-size 4 -boot-info-table iso

cat >bochsrc <<'EOF'
megs: 512
cpu: model=corei7_icelake_u, ips=200000000
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.txt
display_library: term
log: bochs.log
clock: sync=none
speaker: enabled=0
sound: driver=dummy
EOF
# Debian's Bochs starts in its debugger, needs a terminal, and calls a power-off a failure.
echo continue >commands
# It also stops once its screen, a second terminal, is full of unread output.
drain_screen() {
  sleep 10
  (stty raw -echo && cat) <"$(grep -aom1 '/dev/pts/[0-9]*"' console.txt | tr -d '"')"
}
drain_screen >/dev/null 2>&1 &
TERM=xterm timeout 1h script -qfc 'bochs -q -f bochsrc -rc commands' console.txt </dev/null >/dev/null || true
cat serial.txt
grep -q '^PASSED' serial.txt
