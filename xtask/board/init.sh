#!/bin/busybox sh
# shellcheck shell=sh
# The first process of the tests' arm64 machine. sudo asks `asked` for a password, and `user` for none.
/bin/busybox --install -s /bin
chmod 755 /
mkdir -p /proc /dev /home /run
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm /tmp /var/tmp
chmod 1777 /dev/shm /tmp /var/tmp
mount -t devpts pts /dev/pts
# With virtio_ring after virtio, there is no network.
for module in virtio_ring virtio virtio_mmio failover net_failover virtio_net; do
    insmod "/modules/$module.ko"
done
hostname localhost
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up

for account in root:0 user:1000 asked:1001; do
    name=${account%:*} id=${account#*:}
    echo "$name:x:$id:$id::/home/$name:/bin/sh" >>/etc/passwd
    echo "$name:x:$id:" >>/etc/group
    echo "$name:$(mkpasswd -m sha256 'test password'):20000::::::" >>/etc/shadow
    mkdir -p "/home/$name/.ssh"
    cp /etc/key.pub "/home/$name/.ssh/authorized_keys"
    chown -R "$id:$id" "/home/$name"
done
echo '127.0.0.1 localhost' >/etc/hosts
printf '%s\n' 'auth required pam_unix.so nodelay' 'account required pam_permit.so' \
    'session required pam_permit.so' >/etc/pam.d/sudo
printf '%s\n' 'Defaults env_reset, use_pty, !lecture, timestamp_timeout=0, secure_path=/nowhere' \
    'user ALL=(ALL) NOPASSWD: ALL' 'asked ALL=(ALL) ALL' >/etc/sudoers
chmod 4755 /usr/bin/sudo

dropbearkey -t ed25519 -f /etc/dropbear/key | grep ^ssh-ed25519
exec dropbear -F -s -r /etc/dropbear/key
