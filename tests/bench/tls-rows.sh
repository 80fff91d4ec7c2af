# shellcheck shell=bash
# shellcheck disable=SC2034 # tests/guest/run reads TIME_LIMIT
# The guest's half of tests/bench/tls.

# shellcheck source=../guest/lib/tls.sh
. "${BASH_SOURCE[0]%/*}/../guest/lib/tls.sh"
LOADS=("4k randrw 1" "4k randrw 8" "128k read 8" "128k write 8")
TIME_LIMIT["cost"]=$((90 + 40 * ROUNDS))

# sample VOLUME SIZE PATTERN DEPTH: prints one line of JSON.
sample() {
  local before
  daemon_cpu_time
  before=$REPLY
  fio --name=load --filename="/dev/nvpath/$1" --thread --eta=never --disk_util=0 --direct=1 \
    --ioengine=libaio --bs="$2" --rw="$3" --iodepth="$4" --rwmixread=70 --norandommap --size=8m \
    --time_based --runtime=2 --unified_rw_reporting=1 --output-format=json --output="$WORK/fio.json"
  daemon_cpu_time
  echo "{\"volume\": \"$1\", \"load\": \"$2 $3, depth $4\", \"cpu\": $((REPLY - before)),
    \"fio\": $(<"$WORK/fio.json")}"
}

report() {
  gojq -rs '
    def ratios(figure): [group_by(.round)[] | map({(.volume): figure}) | add | .match / .plain] | sort;
    def hundredths: . * 100 | round / 100;
    def shown: "\(.[length / 2 | floor] | hundredths) (\(first | hundredths) to \(last | hundredths))";
    "| TLS / plain | IOPS | p99 latency | CPU time of nvpathd for one I/O |", "|---|---|---|---|",
    (group_by(.load)[] | [to_entries[] | .value + {round: (.key / 2 | floor)} + .value.fio.jobs[0].mixed] |
      "| \(.[0].load) | \(ratios(.iops) | shown) | \(ratios(.clat_ns.percentile."99.000000") | shown)" +
      " | \(ratios(.cpu / .total_ios) | shown) |")' "$WORK/samples"
}

case_cost() {
  local round load volume volumes=(match plain)
  disk_add plain 32
  tls_target_start 1
  namespace_add 2 /dev/plain
  port_add 2 tcp
  tls_config_write 1 "$TLS_KEY" "keep-alive-tmo = 3s"
  VOLUME=plain config_volume 2 "nsid = 2" "keep-alive-tmo = 3s"
  daemon_start
  for volume in "${volumes[@]}"; do
    VOLUME=$volume await_ready
    sample "$volume" 128k write 8 >/dev/null
  done
  for ((round = 0; round < ROUNDS; round++)); do
    for load in "${LOADS[@]}"; do
      # shellcheck disable=SC2086 # three words
      for volume in "${volumes[@]}"; do sample "$volume" $load >>"$WORK/samples"; done
    done
    volumes=("${volumes[1]}" "${volumes[0]}")
  done
  for volume in "${volumes[@]}"; do VOLUME=$volume expect_status 'every_path(.reconnects == 0)'; done
  report
}
