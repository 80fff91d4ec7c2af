# "make rpm" gives the version.
Name:           nvpath
Version:        %{nvpath_version}
Release:        1%{?dist}
Summary:        NVMe over Fabrics multipath host with a mirror
# The project has not named a licence.
License:        LicenseRef-nvpath
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc make kernel-headers libunistring-devel systemd-rpm-macros
BuildRequires:  pkgconfig(blkid) pkgconfig(json-c) pkgconfig(libcrypto) pkgconfig(libssl) pkgconfig(libevent_core)
BuildRequires:  pkgconfig(libibverbs) pkgconfig(libisal) pkgconfig(libmnl) pkgconfig(libnvme)
BuildRequires:  pkgconfig(librdmacm) pkgconfig(libsystemd) pkgconfig(libudev) pkgconfig(liburing)
BuildRequires:  pkgconfig(ncursesw) pkgconfig(smartcols) pkgconfig(uuid)
Requires:       kmod systemd systemd-udev util-linux

%description
nvpath reaches an NVMe namespace over several RDMA or TCP paths and exports it
as one block device. It can mirror the volume to a local disk or a second
storage node, and roll back to that when the fabric is slow or gone.

It needs a kernel with the ublk driver, and io_uring enabled. Installing it
starts nothing and touches no disk.

%prep
%setup -q

%build
%configure PARTX=%{_sbindir}/partx
%make_build

%install
%make_install
rm -r %{buildroot}%{_datadir}/initramfs-tools

%post
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

# Without its daemon, a device that is in use would hang its users for good.
%preun
if [ "$1" -eq 0 ]; then
  for link in /dev/nvpath/*; do
    [ -b "$link" ] || continue
    nvpathctl detach "${link##*/}" && continue
    nvpathctl reload || :
    echo "nvpath cannot be removed while $link exists. Unmount and detach it first." >&2
    exit 1
  done
  if [ -d /run/systemd/system ]; then
    systemctl disable --now nvpathd.service || :
    systemctl stop 'nvpath-*' || :
  fi
  %{_libexecdir}/nvpath/nvpath-lvm unfilter || :
fi

# An upgrade restarts a running daemon once the new files are in place, and never stops it before.
%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  [ "$1" -eq 0 ] || systemctl try-restart nvpathd.service nvpath-members.service || :
fi

%files
%doc README.md CHANGELOG.md docs/*.md docs/images contrib/grafana contrib/prometheus
%dir %{_sysconfdir}/nvpath
%config(noreplace) %{_sysconfdir}/nvpath/nvpath.conf
%{_sbindir}/nvpath*
%{_libexecdir}/nvpath
%{_prefix}/lib/dracut/modules.d/90nvpath
%{_prefix}/lib/modules-load.d/nvpath.conf
%{_prefix}/lib/ocf/resource.d/nvpath
%{_prefix}/lib/systemd/catalog/nvpath.catalog
%{_prefix}/lib/systemd/system/nvpath*
%{_prefix}/lib/systemd/system/sysinit.target.wants/nvpath-early.service
%{_prefix}/lib/udev/rules.d/63-nvpath.rules
%{_datadir}/bash-completion/completions/nvpath*
%{_mandir}/man?/nvpath*

%changelog
* Thu Dec 31 2026 nvpath developers <nvpath@example.invalid> - 0.1.0-1
- See CHANGELOG.md.
