#!/bin/sh
# Carrying settings past the scriptlets of the stock package, which apply the system's presets to
# the unit when it comes and disable the unit when it goes.

# shellcheck disable=SC2034
lock=$(rpm --eval '%{_rpmlock_path}' 2>/dev/null)
preset=/run/systemd/system-preset/00-slurmd-rs.preset
kept_files="/etc/sysconfig/slurmd /etc/default/slurmd /etc/logrotate.d/slurmd"
copies=/run/slurmd-rs-kept

# Makes the unit's present state its preset, until the next boot at most.
keep_enablement() {
    case $(systemctl is-enabled slurmd.service 2>/dev/null) in
    enabled) choice=enable ;;
    disabled) choice=disable ;;
    *) return 0 ;;
    esac
    mkdir -p "$(dirname $preset)"
    echo "$choice slurmd.service" >$preset
}

apply_preset() {
    systemctl --no-reload --quiet preset slurmd.service 2>/dev/null || true
}

restore_enablement() {
    [ ! -e $preset ] || apply_preset
    rm -f $preset
}

# Some builds of stock own these files, and rpm deletes or renames them with the package.
keep_files() {
    rm -rf $copies
    mkdir -m 700 $copies
    for file in $kept_files; do
        [ ! -e "$file" ] || cp -a --parents "$file" $copies
    done
}

restore_files() {
    for file in $kept_files; do
        [ -e "$file" ] || [ ! -e "$copies$file" ] || cp -a "$copies$file" "$file"
    done
    rm -rf $copies
}
