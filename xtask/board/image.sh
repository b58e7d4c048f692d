#!/bin/bash
# Makes `kernel` and `initrd` in the working folder, from Debian's arm64 packages, and `key`, with
# which its users log in. apt keeps its state here, so the machine's own is left alone.
set -eu
here=$(dirname "$0")
if [ initrd -nt "$0" ] && [ initrd -nt "$here/init.sh" ]; then
    exit
fi

apt() {
    tool=$1
    shift
    "$tool" -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::Cache=$state" \
        -o "Dir::State::Lists=$state/lists" -o Dir::State::status=/dev/null -o "APT::Sandbox::User=$(id -un)" "$@"
}

rm -rf apt root linux key key.pub
state=$PWD/apt
mkdir -p apt/lists/partial apt/archives/partial root/modules root/etc/dropbear root/etc/pam.d
apt apt-get update
kernel=$(apt apt-cache depends linux-image-cloud-arm64 | awk '/Depends: linux-image/ { print $2 }')
(
    cd apt
    apt apt-get download "$kernel" busybox-static libc6 libgcc-s1 libstdc++6 \
        dropbear-bin libcrypt1 libgmp10 libtomcrypt1 libtommath1 zlib1g \
        sudo libaudit1 libcap-ng0 libpam0g libpam-modules libpcre2-8-0 libselinux1
)
for package in apt/*.deb; do
    case $package in
        apt/linux-image*) dpkg -x "$package" linux ;;
        *) dpkg -x "$package" root ;;
    esac
done
cp linux/boot/vmlinuz-* kernel
find linux -name 'virtio*.ko' -exec cp {} root/modules \; -o -name '*failover.ko' -exec cp {} root/modules \;
rm -rf apt linux root/usr/share root/usr/lib/*/gconv

ssh-keygen -q -t ed25519 -N '' -f key
cp key.pub root/etc/key.pub
cp "$here/init.sh" root/init
(cd root && find . | cpio --quiet -o -H newc -R 0:0) >initrd.new
mv initrd.new initrd
