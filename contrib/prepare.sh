# shellcheck shell=bash
# Installing what is missing and building, for contrib/demo and tests/run. Source it at the tree's top.

BUILD_PACKAGES=(gcc make autoconf automake pkgconf libc6-dev libibverbs-dev librdmacm-dev liburing-dev
  libevent-dev libsystemd-dev libjson-c-dev libblkid-dev libsmartcols-dev libisal-dev libssl-dev
  libncurses-dev libunistring-dev
  uuid-dev libnvme-dev libudev-dev libmnl-dev libcmocka-dev)
GUEST_PACKAGES=(qemu-system-x86 busybox-static cpio kmod xz-utils iproute2 ibverbs-providers
  e2fsprogs procps fio gojq jq nvme-cli dmsetup curl tcpdump udev systemd fdisk mdadm xfsprogs
  btrfs-progs lvm2 cryptsetup-bin libxml2-utils)
# shellcheck disable=SC2034 # for tests/run and .ci/run
TEST_PACKAGES=(tmux mandoc clang libclang-rt-dev)

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

# fetch-kernel unpacks a kernel package on first use, which takes current package lists.
has_guest_kernel() { [[ -d ${XDG_CACHE_HOME:-$HOME/.cache}/nvpath/guest-kernel ]]; }

# install_packages [PACKAGE]...: those, and the ones that the build and the guest need.
# shellcheck disable=SC2120
install_packages() {
  local package wanted=("${BUILD_PACKAGES[@]}" "${GUEST_PACKAGES[@]}" "$@") missing=() as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "This needs Debian 12 or later. Elsewhere, these are the packages to find:" >&2
    echo "  ${wanted[*]}" >&2
    return 1
  fi
  for package in "${wanted[@]}"; do is_installed "$package" || missing+=("$package"); done
  if ((${#missing[@]} == 0)) && has_guest_kernel; then return; fi

  if ((EUID != 0)); then
    as_root=(sudo)
    if ! command -v sudo >/dev/null; then
      ((${#missing[@]})) || return 0
      echo "There is no sudo. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
      return 1
    fi
  fi
  echo "Updating the package lists${missing:+ and installing: ${missing[*]}}"
  "${as_root[@]}" apt-get -qq update || echo "Going on with the lists as they are." >&2
  ((${#missing[@]} == 0)) || "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# build [CONFIGURE-OPTION]...: in build/. Without options, an earlier configuration is kept.
# shellcheck disable=SC2120
build() {
  echo "Building in build/"
  autoreconf --install && mkdir -p build || return
  if (($#)) || [[ ! -f build/Makefile ]]; then (cd build && ../configure --quiet "$@") || return; fi
  make -s -C build -j"$(nproc)" >/dev/null
}

# make_value EXPRESSION: prints what build/Makefile makes of it.
make_value() { make -s -C build --eval "print-value: ; \$(info $1)" print-value; }
