# shellcheck shell=bash
# The databases of the commit rows. Each keeps its data in $MOUNT, and has these functions:
#
#   _create DEVICE   makes the filesystem, of DISK_MIB, and the database, and leaves them mounted
#   _start           after the mount
#   _load_start      commits until _load_stop, which waits for the commits under way
#   _kill            ends it with no chance to write anything
#   _count           recovers it, checks it, and prints how many commits it holds
#
# A load adds a line to $WORK/commits.* for each acknowledged commit, in the format of pgbench's log:
# CLIENT NUMBER MICROSECONDS SCRIPT END-SECONDS END-MICROSECONDS

# shellcheck disable=SC2034 # for the rows
declare -gA DISK_MIB=([sqlite]=64 [postgres]=300) # mkfs.xfs takes no less

# SQLite on ext4

# With the default rollback journal, synchronous = FULL lets a crash undo the last commit on any disk.
sqlite_create() {
  mkfs.ext4 -q -F -b 4096 -E nodiscard,lazy_journal_init=1 "$1" "${DISK_MIB[sqlite]}m"
  mkdir -p "$MOUNT"
  mount -t ext4 -o errors=remount-ro "$1" "$MOUNT"
  sqlite3 "$MOUNT/db" 'PRAGMA journal_mode = WAL;
    CREATE TABLE history (note); CREATE TABLE total AS SELECT 0 AS commits' >/dev/null
}

sqlite_start() { :; }

sqlite_load() {
  local number=0 began ended answer pid
  coproc SQLITE { exec sqlite3 -bail -cmd 'PRAGMA synchronous = FULL' "$MOUNT/db"; }
  pid=$!
  # Not timed, since it waits for the program to start.
  echo 'PRAGMA synchronous;' >&"${SQLITE[1]}"
  read -r -u "${SQLITE[0]}" answer
  expect_equal "$answer" 2
  until [[ -e $WORK/stop ]]; do
    began=${EPOCHREALTIME/./}
    echo "BEGIN; INSERT INTO history VALUES (randomblob(100)); UPDATE total SET commits = commits + 1;" \
      "COMMIT; SELECT 'committed';" >&"${SQLITE[1]}"
    read -r -u "${SQLITE[0]}" answer
    ended=$EPOCHREALTIME
    expect_equal "$answer" committed
    echo "0 $((++number)) $((${ended/./} - began)) 0 ${ended%.*} $((10#${ended#*.}))"
  done
  kill -KILL "$pid"
  wait "$pid" 2>/dev/null || :
}

sqlite_load_start() {
  rm -f "$WORK/stop"
  sqlite_load >>"$WORK/commits.sqlite" &
  CLIENT_PID=$!
}

sqlite_load_stop() {
  : >"$WORK/stop"
  wait "$CLIENT_PID" || fail "a commit failed"
}

sqlite_kill() { :; }

sqlite_count() {
  sqlite3 "$MOUNT/db" "SELECT iif((SELECT * FROM pragma_integrity_check) = 'ok'
    AND commits = (SELECT count(*) FROM history), commits, 'a damaged database') FROM total"
}

# PostgreSQL on XFS

# Debian keeps the server's programs off the PATH. This is the newest version's folder.
POSTGRES_BIN=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

# postgres_exec PROGRAM [ARGUMENT]...: in place of this process. The server refuses to run as root.
postgres_exec() {
  local as_user=()
  ((EUID != 0)) || as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
  cd / && exec env -i "${as_user[@]}" "$POSTGRES_BIN/$1" "${@:2}"
}

postgres_run() (postgres_exec "$@")

# postgres_make_seed TAR-FILE: runs outside the guest, where it takes seconds instead of a minute.
postgres_make_seed() (
  local dir
  dir=$(mktemp -d)
  trap '[[ ! -e $dir/db/postmaster.pid ]] || postgres_run pg_ctl -sD "$dir/db" -m immediate stop; rm -rf "$dir"' EXIT
  ((EUID != 0)) || chown nobody "$dir"
  postgres_run initdb -D "$dir/db" -U bench --auth=trust --no-locale --no-sync >/dev/null
  postgres_run pg_ctl -sD "$dir/db" -l "$dir/log" -o "-F -h '' -k $dir" start
  postgres_run pgbench -h "$dir" -U bench --initialize --quiet postgres 2>&1 | sed -n '/error/p' >&2
  postgres_run pg_ctl -sD "$dir/db" stop
  # From the start of a WAL segment, no commit has to wait for 16 MiB of zeroes for the next.
  postgres_run pg_resetwal "$dir/db" >/dev/null
  # The two templates are most of the files, and nothing connects to them.
  tar -C "$dir" -cf "$1" --exclude='db/base/[14]/*' db
)

postgres_create() {
  mkfs.xfs -q -K -d "size=${DISK_MIB[postgres]}m" "$1"
  mkdir -p "$MOUNT"
  mount -t xfs "$1" "$MOUNT"
  tar -C "$MOUNT" -xf "$SEEDS/postgres.tar"
  install -d -o nobody "$WORK/pg"
  chown -R nobody "$MOUNT/db"
}

postgres_is_ready() { [[ -e $MOUNT/db/postmaster.pid && $(<"$MOUNT/db/postmaster.pid") == *$'\nready'* ]]; }

postgres_start() {
  postgres_exec postgres -D "$MOUNT/db" -h '' -k "$WORK/pg" &>"$WORK/postgres.log" &
  POSTGRES_PID=$!
  await 60 postgres_is_ready
}

postgres_load_start() {
  "$POSTGRES_BIN/pgbench" -h "$WORK/pg" -U bench --no-vacuum --client=2 --protocol=prepared --time=600 \
    --log --log-prefix="$WORK/commits" postgres &>"$WORK/pgbench.log" &
  CLIENT_PID=$!
}

# This signal is how pgbench learns that its time is up.
postgres_load_stop() {
  kill -ALRM "$CLIENT_PID"
  wait "$CLIENT_PID" || fail "a commit failed"
}

postgres_kill() {
  kill -QUIT "$POSTGRES_PID"
  wait "$POSTGRES_PID"
}

postgres_count() {
  local answer
  answer=$(postgres_run postgres --single -F -j -D "$MOUNT/db" postgres 2>>"$WORK/postgres.log" <<<"
    SELECT count(*) AS commits FROM pgbench_history
    HAVING sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts)
       AND sum(delta) = (SELECT sum(tbalance) FROM pgbench_tellers)
       AND sum(delta) = (SELECT sum(bbalance) FROM pgbench_branches)")
  if [[ $answer =~ commits\ =\ \"([0-9]+) ]]; then echo "${BASH_REMATCH[1]}"; else echo "a damaged database"; fi
}
