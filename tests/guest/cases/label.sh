# shellcheck shell=bash
# Getting a label, finding it again, and losing it.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="is_not_made_where_something_could_be_lost clone_is_known_and_damage_is_left_alone"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

MIB=$((1024 * 1024))

expect_size() { expect_equal "$(blockdev --getsize64 "$DEVICE")" $(($1 * MIB)); }

# grow MIB: of the namespace on $WORK/disk.
grow() {
  truncate -s "$1M" "$WORK/disk"
  echo 1 >"$NVMET/subsystems/$NQN/namespaces/1/revalidate_size"
}

file_target_start() {
  mkdir "$NVMET/subsystems/$NQN"
  set_attributes "$NVMET/subsystems/$NQN" attr_allow_any_host=1
  namespace_add 1 "$WORK/disk" "$NQN" buffered_io=1
  port_add 1 tcp
}

# scribble OFFSET BYTES: on the file behind the target.
scribble() {
  dd if=/dev/urandom of="$WORK/disk" seek="$1" count="$2" oflag=seek_bytes iflag=count_bytes \
    conv=notrunc status=none
}

TIME_LIMIT["is_added_online_and_found_after_growth"]=150
case_is_added_online_and_found_after_growth() {
  truncate -s 16M "$WORK/disk"
  scribble 0 4096
  file_target_start
  volume_start 1
  expect_size 16
  expect_status '.label == null and (.label_advice | test("grow the namespace to 17825792 bytes"))'
  ext4_mount "$DEVICE"
  load_start ext4 "$MOUNT/data" --size=1m --bssplit=4k/100
  expect_refusal "needs 17825792.*grow it" label "$VOLUME"

  grow 17
  scribble $((16 * MIB + 500000)) 10
  await_status '.label_advice | test("grow") | not'
  expect_refusal "not blank.*--force" label "$VOLUME"
  expect_answer "would get a label of 1.* at byte 16777216" label "$VOLUME" --dry-run --force
  expect_status '.label == null'
  ctl label "$VOLUME" --force
  daemon_kill
  daemon_start
  await_status '.ready and .label.state == "owned" and .label.epoch == 1 and .label_advice == null'
  load_stop
  umount "$MOUNT"
  ctl detach "$VOLUME"

  grow 3000
  on_host b volume_start 1
  on_host b expect_size 16
  on_host b expect_status '.label.offset == 16777216 and .label.epoch == 2'
  ext4_check "$DEVICE_B"
  expect_refusal "only its owner" label "$VOLUME" --remove
  on_host b ctl label "$VOLUME-b" --remove
  on_host b expect_status '.label == null and .serving == "remote"'
  cmp -n "$MIB" -i $((16 * MIB)):0 "$WORK/disk" /dev/zero
  ext4_check "$DEVICE_B"
}

# expect_left_alone STATE: nothing is exported, and nothing is written.
expect_left_alone() {
  local before
  before=$(cksum <"$WORK/disk")
  refute ctl attach "$VOLUME"
  expect_status ".ready == false and .label.state == \"$1\""
  refute ctl takeover "$VOLUME" --force
  expect_equal "$(cksum <"$WORK/disk")" "$before"
}

case_clone_is_known_and_damage_is_left_alone() {
  local id
  truncate -s 16M "$WORK/disk"
  file_target_start
  volume_start 1
  expect_size 15
  block_put "$DEVICE" 3 data
  id=$(status_query .label.id)
  cp "$WORK/disk" "$WORK/clone"
  namespace_add 2 "$WORK/clone" "$NQN" buffered_io=1
  VOLUME=clone config_volume 1 "nsid = 2"
  ctl reload
  VOLUME=clone await_status '.label.clone and .label.state == "foreign"'
  expect_refusal "clone of volume $id" takeover clone
  ctl takeover clone --force
  VOLUME=clone expect_status ".label.id != \"$id\" and (.label.clone | not)"
  expect_equal "$(block_get /dev/nvpath/clone 3)" data
  expect_status '.label.state == "owned" and .serving == "remote"'

  ctl detach "$VOLUME"
  scribble $((15 * MIB)) 8192
  expect_left_alone damaged
  on_host b config_write 1
  on_host b daemon_start
  on_host b await_status '.label.state == "damaged" and .ready == false'
  await_log label-unreadable
  expect_refusal "journal are lost.*--force" label "$VOLUME" --remove
  ctl label "$VOLUME" --remove --force
  ctl attach "$VOLUME"
  expect_equal "$(block_get "$DEVICE" 3)" data
}

case_is_not_made_where_something_could_be_lost() {
  local nsid
  truncate -s 16M "$WORK/disk"
  scribble $((16 * MIB - 10)) 10
  file_target_start
  config_write 1
  for nsid in 2 3; do
    truncate -s 16M "$WORK/disk$nsid"
    namespace_add "$nsid" "$WORK/disk$nsid" "$NQN" buffered_io=1
  done
  VOLUME=refused config_volume 1 "nsid = 2" "label = no"
  VOLUME=manual config_volume 1 "nsid = 3" "start = manual"
  daemon_start
  await_ready
  expect_size 16
  VOLUME=refused await_status '.ready and .size == 16777216 and .label == null and .label_advice == null'
  VOLUME=manual expect_status '.state == "detached" and .label == null'
  cmp -n $((16 * MIB)) "$WORK/disk3" /dev/zero
  ctl attach manual

  # It is still blank, but no longer new.
  sed -i '/^label = no/d' "$CONFIG"
  daemon_stop
  daemon_start
  VOLUME=refused await_status '.ready and .size == 16777216 and .label == null'
  VOLUME=manual await_status '.ready and .size == 15728640'
  ctl detach manual
  ctl reload
  daemon_stop
  daemon_start
  VOLUME=manual await_status '.state == "detached" and .label.state == "released"'

  # A command may claim it, but only for itself.
  refute ctl mirror verify manual
  VOLUME=manual expect_status '.state == "detached" and .label.state == "owned"'
  VOLUME=manual await_status '.state == "detached" and .label.state == "released"'
}
