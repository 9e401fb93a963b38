#!/bin/bash
# A real systemd and journald in namespaces of their own, on a root that vanishes with them. Needs root.
#   box.sh boot DIR CGROUP    runs until it is killed; DIR is an empty folder
#   box.sh enter PID CGROUP COMMAND...
# The box sees the host's /usr and /etc through overlays, with no units but the journal's, and only loopback.
set -euo pipefail

make_root() {
    mount -t tmpfs -o mode=755 none "$1"
    mkdir "$1/root"
    mount -t tmpfs -o mode=755 none "$1/root"
    cd "$1/root"
    for top in usr etc; do
        mkdir "$top" "$1/$top.new" "$1/$top.work"
        mount -t overlay -o "lowerdir=/$top,upperdir=$1/$top.new,workdir=$1/$top.work" none "$top"
    done
    cp -P /bin /sbin /lib .
    [ ! -e /lib64 ] || cp -P /lib64 .
    mkdir -p proc sys dev run root host var/{lib/dpkg/{info,updates,triggers},log,cache}
    mkdir -m 1777 tmp var/tmp
    ln -s /run var/run
    cp /var/lib/dpkg/status var/lib/dpkg
    cp /var/lib/dpkg/info/{format,*.list} var/lib/dpkg/info
    rm -rf usr/sbin/policy-rc.d etc/dpkg/dpkg.cfg.d/* etc/waybill
}

write_units() {
    local units=etc/systemd/system

    rm -rf "$units" usr/lib/systemd/{system,system-generators,catalog}
    mkdir "$units" usr/lib/systemd/system
    cp /usr/lib/systemd/system/systemd-journald.{service,socket} "$units"
    for target in sysinit basic sockets shutdown network-online; do
        echo '[Unit]' >"$units/$target.target"
    done
    printf '%s\n' '[Unit]' {Wants,After}=systemd-journald.service >"$units/multi-user.target"
    ln -s multi-user.target "$units/default.target"
    printf '%s\n' '[Journal]' Storage=volatile ReadKMsg=no Audit=no >etc/systemd/journald.conf
    rm -f etc/machine-id
    systemd-id128 new >etc/machine-id
}

mount_kernel() {
    mount -t proc none proc
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro none sys
    mount -t cgroup2 none sys/fs/cgroup
    mount -t tmpfs -o mode=755 none run
    mount -t tmpfs -o mode=755 none dev
    cp -a /dev/{null,zero,full,random,urandom,tty} dev
    ln -s /proc/self/fd dev/fd
    mkdir dev/pts
    mkdir -m 1777 dev/shm
    mount -t devpts -o newinstance,ptmxmode=666 none dev/pts
    ln -s pts/ptmx dev/ptmx
}

case $1 in
boot)
    echo $$ >"$3/cgroup.procs"
    exec unshare --fork --kill-child --pid --mount --net --uts --ipc --cgroup "$0" init "$2"
    ;;
init)
    [ $$ = 1 ]
    make_root "$2"
    write_units
    mount_kernel
    pivot_root . host
    cd /
    umount -l /host
    mount --make-rshared /
    exec env -i container=waybill-test setpriv --bounding-set -sys_time,-sys_module,-sys_rawio,-sys_boot,-syslog,-audit_control,-audit_read \
        /usr/lib/systemd/systemd
    ;;
enter)
    echo $$ >"$3/init.scope/cgroup.procs"
    exec nsenter --target "$2" --mount --pid --net --uts --ipc --cgroup env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 "${@:4}"
    ;;
esac
