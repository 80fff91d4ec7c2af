# shellcheck shell=bash
# Saved state that is lost, and a namespace that returns with another identity. The mirrored
# volumes have no label, which would notice both first.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="local_copy_is_kept_after_all_state_is_lost write_survives_either_remedy_for_a_new_uuid"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

expect_text_on() { expect_equal "$(block_get "$1" 1200)" "$2"; }

case_local_copy_is_kept_after_all_state_is_lost() {
  disk_add remote 8 blocksize=4096
  disk_add local 12
  target_start tcp
  mirror_start 1 "mirror-timeout = 20s" "label = no"
  block_put "$DEVICE" 1200 older
  cp -a "$STATE_DIR" backup
  ctl rollback "$VOLUME"
  block_put "$DEVICE" 1200 newer

  # The device stays, paused, and must not resume on the remote.
  exec 7<"$DEVICE"
  daemon_kill 7<&-
  expect_answer "/dev/local.*local, after a rollback" mirror show --state-dir "$STATE_DIR"
  expect_answer "not known.*backup" mirror show --state-dir backup
  rm -r "$STATE_DIR"
  daemon_start 7<&-
  await_status '.device != null and .mirror.state == "needs-init" and every_path(live)'
  expect_refusal "device in use" mirror init "$VOLUME" --from remote --force
  exec 7<&-
  ctl detach "$VOLUME"

  expect_refusal "remote is smaller.*mirror accept $VOLUME local" mirror init "$VOLUME" --from local --force
  expect_refusal "data without a signature.*--force" mirror init "$VOLUME" --from remote
  expect_refusal "are lost.*8 MiB in 4096-byte blocks.*--force" mirror accept "$VOLUME" local
  expect_text_on /dev/remote older
  ctl mirror accept "$VOLUME" local --force
  await_in_sync
  expect_status '.size == 8388608 and .block_size == 4096'
  expect_text_on "$DEVICE" newer
  expect_text_on /dev/remote newer
}

case_damaged_binding_and_overrides_need_no_operator() {
  local directory
  target_start tcp
  volume_start 1
  daemon_stop
  printf -v directory %s "$STATE_DIR"/volumes/*
  echo junk | tee "$directory/binding.json" >"$directory/paths.json"
  daemon_start
  await_ready
  await_log "set by hand are lost"
  expect_refusal "nothing was changed" rebind "$VOLUME" --force

  # With its binding unreadable, nothing says that another disk is not a mistake.
  daemon_stop
  echo junk >"$directory/binding.json"
  namespace_remove 1
  namespace_add 1 /dev/remote
  daemon_start
  await_status '.state == "failed"'
  expect_refusal "rebind $VOLUME --force" rebind "$VOLUME"
  no_device_left
  ctl rebind "$VOLUME" --force
  await_status '.ready'
}

# replace_namespace DISK [ATTRIBUTE=VALUE]: the target comes back, by default with a new UUID.
replace_namespace() {
  port_unlink 1
  namespace_remove 1
  namespace_add 1 "$1" "$NQN" "${@:2}"
  port_link 1
}

case_write_survives_either_remedy_for_a_new_uuid() {
  local uuid
  disk_add remote 8
  target_start tcp
  mirror_start 1 "label = no"
  uuid=$(<"$NVMET/subsystems/$NQN/namespaces/1/device_uuid")

  replace_namespace /dev/remote
  await_log "another disk.*restore its identity.*UUID $uuid.*local copy.*rebind $VOLUME"
  block_put "$DEVICE" 1200 first
  await_status ".serving_reason | test(\"UUID $uuid.*local copy is newer.*rebind\")"
  replace_namespace /dev/remote device_uuid="$uuid"
  await_in_sync
  expect_text_on /dev/remote first

  replace_namespace /dev/remote
  await_status '.usable_paths == 0 and link(1).last_failure == "identity"'
  block_put "$DEVICE" 1200 second
  expect_refusal "UUID $uuid.*local copy is newer.*--force" rebind "$VOLUME"
  # shellcheck disable=SC2094 # it only holds the device open
  expect_refusal "in use" rebind "$VOLUME" --force <"$DEVICE"
  ctl rebind "$VOLUME" --force
  await_status '.mirror.state == "needs-init" and every_path(live)'
  expect_refusal "another namespace, uuid.$uuid, and is the newer copy.*--force" \
    mirror init "$VOLUME" --from remote
  ctl mirror accept "$VOLUME" local --force
  await_in_sync
  expect_text_on "$DEVICE" second
  expect_text_on /dev/remote second

  # Under the same identity the mirror stays, and its blocks must still fit.
  disk_add reformatted 8 blocksize=4096
  replace_namespace /dev/reformatted device_uuid="$(<"$NVMET/subsystems/$NQN/namespaces/1/device_uuid")"
  await_status '.usable_paths == 0 and link(1).last_failure == "identity"'
  ctl rebind "$VOLUME" --force
  await_status '.state == "failed" and (.serving_reason | test("4096-byte blocks"))'
}
