# shellcheck shell=bash
# For cases in which this host's own kernel attaches a volume's namespace too.

await_held() {
  await_status ".kernel_devices == [{device: \"$KERNEL_DEVICE\", held: true, problem: null}]" 20
}

# can_claim DEVICE: as mount, mkfs, LVM and md do.
can_claim() { perl -MFcntl -e 'sysopen(F, $ARGV[0], O_RDONLY | O_EXCL) or exit 1' "$1"; }
