# shellcheck shell=bash
# Putting data on devices and checking it.

MOUNT=$WORK/mnt
MIXED_SIZES=512/15:1536/5:4k/35:20k/15:64k/15:260k/10:1m/5
declare -A LOAD_PIDS=()

# block_put DEVICE BLOCK TEXT [DD-OPERAND]...: one direct write of a 4 KiB block.
block_put() {
  printf '%-4096s' "$3" |
    dd of="$1" bs=4096 seek="$2" iflag=fullblock oflag=direct conv=notrunc status=none "${@:4}"
}

# block_get DEVICE BLOCK: prints that text.
block_get() { dd if="$1" bs=4096 skip="$2" count=1 iflag=direct status=none | tr -d ' \0'; }

# has_written_since COUNT: of the writes to /dev/remote, as disk_count gave it.
has_written_since() {
  disk_count remote writes
  ((REPLY > $1))
}

# random_file FILE MIB
random_file() { head -c "$2M" /dev/urandom >"$1"; }

# copy_to DEVICE FILE
copy_to() { dd if="$2" of="$1" bs=1M oflag=direct conv=notrunc status=none; }

# disk_head DEVICE BYTES: prints its start. No cache is involved.
disk_head() { dd if="$1" bs=1M count="$2" iflag=direct,count_bytes status=none; }

# expect_content DEVICE FILE: the device starts with the file's bytes.
expect_content() { disk_head "$1" "$(stat -c %s "$2")" | cmp - "$2"; }

# expect_copies_equal [DEVICE DEVICE]: by default, the disks behind the target and the mirror.
# Only the volume's bytes count, since a label may follow them. Without a device to say how many
# those are, they are all of the second disk's.
# shellcheck disable=SC2120
expect_copies_equal() {
  local disks=("${1:-/dev/remote}" "${2:-/dev/local}") sized=/dev/nvpath/$VOLUME sectors
  [[ -b $sized && $# == 0 ]] || sized=${disks[1]}
  sized=$(realpath "$sized")
  read -r sectors <"/sys/class/block/${sized##*/}/size"
  cmp <(disk_head "${disks[0]}" $((sectors * 512))) <(disk_head "${disks[1]}" $((sectors * 512)))
}

# fio_round ROUND FILE [FIO-OPTION]...: writes 8 MiB in random order and sizes, and reads each block
# back as it goes. Every sector names its offset and ROUND, so a misplaced or a stale one is caught.
fio_round() {
  local pattern may_create=1
  [[ $2 != /dev/* ]] || may_create=0 # or fio would test a file in a missing device's place
  printf -v pattern '0x6e7670%02x%08x' $(($1 % 251)) "$1"
  fio --name=load --filename="$2" --thread --eta=never --disk_util=0 --direct=1 --ioengine=libaio \
    --iodepth=8 --size=8m --rw=randwrite --bssplit="$MIXED_SIZES" --randseed="$1" \
    --verify_pattern="$pattern" --verify_interval=512 --verify_backlog=16 --verify_fatal=1 \
    --verify_state_save=0 --allow_file_create="$may_create" "${@:3}"
}

# fio_verify ROUND FILE [FIO-OPTION]...: checks all that fio_round wrote with the same arguments.
# With a backlog, --verify_only would pass without checking everything.
fio_verify() { fio_round "$@" --verify_only --verify_backlog=0 --rate_iops=0; }

load_rounds() {
  local round=$((RANDOM * 1000))
  until
    fio_round $((++round)) "${@:2}" >"$WORK/fio-$1.log" 2>&1 || exit
    [[ -e $WORK/$1.stop ]]
  do :; done
  fio_verify "$round" "${@:2}" >"$WORK/fio-$1.log" 2>&1 || exit
  rm "$WORK/fio-$1.log"
}

# load_start NAME FILE [FIO-OPTION]...: fio_round after fio_round in the background, until load_stop.
# A device stays open between rounds, since a daemon that stops removes one that is not.
load_start() {
  local held=/dev/null
  [[ $2 != /dev/* ]] || held=$2
  rm -f "$WORK/$1.stop"
  { load_rounds "$@" & } 3<"$held"
  LOAD_PIDS[$1]=$!
}

# load_stop [NAME]...: each load (by default, all) finishes its round and verifies all of it again.
# shellcheck disable=SC2120
load_stop() {
  local name
  (($#)) || set -- "${!LOAD_PIDS[@]}"
  for name; do : >"$WORK/$name.stop"; done
  for name; do
    wait "${LOAD_PIDS[$name]}" || fail "the load '$name' met an I/O error or wrong data"
    unset "LOAD_PIDS[$name]"
  done
}

expect_loads_running() {
  local name
  for name in "${!LOAD_PIDS[@]}"; do
    ! has_exited "${LOAD_PIDS[$name]}" || fail "the load '$name' met an I/O error or wrong data"
  done
}

link_sent_reaches() {
  expect_loads_running
  link_sent "$1"
  ((REPLY >= $2))
}

# await_writes_on N [SECONDS]: link N carries more than keep-alives and probes could explain.
await_writes_on() {
  link_sent "$1"
  await "${2:-30}" link_sent_reaches "$1" $((REPLY + 256 * 1024))
}

# ext4_mount DEVICE: a new filesystem at $MOUNT.
ext4_mount() {
  mkfs.ext4 -q -F -b 4096 -E nodiscard,lazy_journal_init=1 "$1"
  mkdir -p "$MOUNT"
  mount -t ext4 -o errors=remount-ro "$1" "$MOUNT"
}

is_mounted() { [[ $(</proc/mounts) == *" $MOUNT "* ]]; }

# ext4_check DEVICE: unmounts, and fails on any damage or on an error that the kernel recorded.
ext4_check() {
  ! is_mounted || umount "$MOUNT"
  e2fsck -fn "$1"
  expect_match "$(dumpe2fs -h "$1" 2>&1)" $'state: +clean\n'
}
