# Debian's daemons and unit, packaged the way SchedMD and EPEL do it.
%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}

Name: slurm
Version: 24.11
Release: 1
Summary: What stays when the node daemons change
License: GPL-2.0-or-later
AutoReqProv: no
# The rpm database of a Debian system knows nothing of these.
Provides: /bin/sh coreutils findutils grep glibc = 99
%description

%package slurmd
Summary: Stock node daemons
AutoReqProv: no
Requires: slurm = %{version}-%{release}
# rpm's command line has no other way to swap two packages in one transaction, as dnf does.
%{?swapping:Obsoletes: slurmd-rs}
%description slurmd

%package node
Summary: A site's list of packages
Requires: slurm-slurmd = %{version}-%{release}
%description node

%install
cd %{buildroot}
install -Dt usr/sbin /opt/stock/slurmd /opt/stock/slurmstepd
install -Dm644 -t usr/lib/systemd/system /opt/stock/slurmd.service
sed -i 's,/etc/default/,/etc/sysconfig/,' usr/lib/systemd/system/slurmd.service
install -Dm644 /dev/null etc/sysconfig/slurmd
install -Dm644 /dev/null usr/share/man/man8/slurmd.8.gz
install -Dm644 /dev/null usr/share/man/man8/slurmstepd.8.gz

%files
/usr/share/man/man8/*

%files node

%files slurmd
/usr/sbin/*
/usr/lib/systemd/system/slurmd.service
%config(noreplace) /etc/sysconfig/slurmd

%post slurmd
[ $1 != 1 ] || systemctl --no-reload preset slurmd.service || :

%preun slurmd
[ $1 != 0 ] || systemctl --no-reload disable --now slurmd.service || :

%postun slurmd
systemctl daemon-reload || :
[ $1 = 0 ] || systemctl try-restart slurmd.service || :
