# shellcheck shell=bash
# Runs the commands of docs/migration.md in their order, and checks what they do to the files in
# $MOUNT. The caller defines crash_daemon, and SUMS, a file that outlasts the reboot.

# read_steps [OLD NEW]...: with these texts replaced.
read_steps() {
  local text
  text=$(<"$SOURCE_DIR/docs/migration.md")
  while (($#)); do text=${text//"$1"/"$2"} && shift 2; done
  STEPS=()
  while [[ $text == *'```sh'* ]]; do
    text=${text#*'```sh'}
    STEPS+=("${text%%'```'*}")
  done
}

# step WORDS: runs the page's next block, which has these words, and keeps its output in step.log.
step() {
  expect_match "${STEPS[0]}" "$1"
  eval "${STEPS[0]}" >"$WORK/step.log"
  STEPS=("${STEPS[@]:1}")
}

# skip_to WORDS: drops the blocks before the next one with these words.
skip_to() { until matches "${STEPS[0]}" "$1"; do STEPS=("${STEPS[@]:1}"); done; }

# work_on_files NAME: checks the files so far, and adds one.
work_on_files() {
  is_mounted
  [[ ! -e $SUMS ]] || expect_equal "$(cksum "$MOUNT"/file-*)" "$(<"$SUMS")"
  dd if=/dev/urandom of="$MOUNT/file-$1" bs=256K count=1 conv=fsync status=none
  cksum "$MOUNT"/file-* >"$SUMS"
}

migration_until_reboot() {
  work_on_files before
  step "volume match"
  refute test -e "$DEVICE"
  step "mirror init"
  work_on_files adopted
  step "mirror verify"
  step "baseline learn"
  step maintenance
  step report
  expect_match "$(<"$WORK/step.log")" "NO-GO.*less than 24 hours.*Last verify +equal"
  step "nvpathctl rollback"
  work_on_files rolled-back
}

migration_until_retirement() {
  expect_equal "$(findmnt -no SOURCE "$MOUNT")" "$(realpath "$DEVICE")"
  expect_status '.serving == "local"'
  work_on_files rebooted
  step rollforward
  expect_status '.serving == "remote" and .mirror.complete == "both"'

  step "disable --now"
  work_on_files without-nvpath
  step "enable --now"
  await_status '.serving == "none" and .mirror.changed == "local"'
  refute test -e "$DEVICE"
  step "mirror accept"
  work_on_files returned

  crash_daemon
  step "mirror show"
  expect_match "$(<"$WORK/step.log")" 'Complete +both'
  step "detach match --force"
  work_on_files after-a-crash
  step "mirror accept"
  expect_match "$(ctl --json status | gojq -r '.events[].event')" copy-changed
  ctl mirror verify "$VOLUME"
}

migration_retire() {
  step "mirror retire"
  work_on_files retired
  expect_equal "${#STEPS[@]}" 1 # the one for LVM
}
