# shellcheck shell=bash
# The manual's first pages, run as they are written.

# shellcheck disable=SC2034 # for the runner
GUEST_OPTIONS=-s
# shellcheck source=../lib/service.sh
. "${BASH_SOURCE[0]%/*}/../lib/service.sh"

# follow PAGE: runs its sh blocks in one shell, and leaves what they printed in OUTPUT.
follow() {
  # shellcheck disable=SC2016 # the backticks are Markdown's
  sed -n '/^```sh$/,/^```$/{/^```/!p}' "$SOURCE_DIR/docs/$1.md" >"$1.sh"
  # Emulation can stall either copy for a while, which must not pass for a fault.
  sed -i "/^echo 'mirror = /{p;s/mirror = [^']*/mirror-timeout = 20s/}" "$1.sh"
  expect_exit 0 bash -ex -o pipefail "$1.sh"
  echo "$OUTPUT"
}

says_safe() { [[ $(nvpathctl status) == *'safe: both copies are complete'* ]]; }

TIME_LIMIT["from_nvme_connect_to_a_monitored_mount"]=180
case_from_nvme_connect_to_a_monitored_mount() {
  service_install
  disk_add remote 16
  disk_add local 16
  mkdir -p /dev/disk/by-id
  ln -s /dev/remote /dev/disk/by-id/example-target
  ln -s /dev/local /dev/disk/by-id/example-local
  defer rm -f /dev/disk/by-id/example-{target,local} /etc/fstab /etc/nvpath/nvpath.conf.d/data.conf \
    /etc/systemd/system/multi-user.target.wants/nvpathd.service
  defer unmount_leftover /srv/data

  follow target
  follow getting-started
  expect_match "$OUTPUT" 'both copies are complete'
  expect_match "$OUTPUT" "has got a label.*Owner +this host"
  await 60 says_safe
  expect_match "$OUTPUT" 'nvpath: 1 volume'
  expect_match "$OUTPUT" 'nvpath_mirror_in_sync\{volume="data"\} 1'
  VOLUME=data await_status '.label.state == "owned" and .size == 15728640 and
    link(1).ana == "optimized" and link(2).use == "standby-ana"'
  expect_match "$(nvpathctl discover -t rdma -a 192.0.2.6)" 'example:data'
  expect_match "$(nvpathctl discover -t rdma -a 192.0.2.6 -q nqn.2025-09.com.example:other)" \
    'no subsystem'

  umount /srv/data
  VOLUME=data await_in_sync
  expect_equal "$(debugfs -R 'cat hello' /dev/local 2>/dev/null)" hello
  VOLUME=data expect_copies_equal
}
