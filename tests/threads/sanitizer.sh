# shellcheck shell=bash
# Prepares a run under ThreadSanitizer, from the build directory, and enters a scratch directory.

# shellcheck disable=SC2034 # for the tests
build=$PWD seconds=${RACE_SECONDS:-4} launcher=()
# Older ThreadSanitizers cannot cope with as much address randomisation as newer kernels use.
# shellcheck disable=SC2034
if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
# By default, sockets and eventfds count as synchronisation, which would hide races.
export TSAN_OPTIONS="io_sync=0 halt_on_error=1 ${TSAN_OPTIONS:-}"

# Not in /tmp, which may lack O_DIRECT.
scratch=$(mktemp -d "$build/tests/threads/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
