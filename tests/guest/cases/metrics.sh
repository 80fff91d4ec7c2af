# shellcheck shell=bash
# /metrics, the NIC counters, and a real Prometheus that asks the dashboard's questions.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="prometheus_sees_the_fleet"

# scrape [PORT]: leaves the page in $WORK/page.log.
scrape() { curl -sf -m 10 -o "$WORK/page.log" "http://127.0.0.1:${1:-14420}/metrics"; }

# page_has LINE-REGEX
page_has() { grep -qE "^$1\$" "$WORK/page.log"; }
expect_series() { page_has "$1" || fail "no such series: $1"; }
scrape_has() { scrape && page_has "$1"; }

# page_sum NAME-AND-LABELS-REGEX
page_sum() { awk -v want="^$1" '$0 ~ want { sum += $NF } END { print sum + 0 }' "$WORK/page.log"; }

listen_at() {
  printf '[agent]\nmetrics-listen = %s\n' "$1" >"$CONFIG"
  config_volume '1 name=first' '2 name=second'
}

case_metrics_follow_io_paths_and_reloads() {
  local volume='volume="match"'
  target_start
  volume_start '1 name=first' '2 name=second' 'retry-floor = off' # so that each write is sent once
  dd if=/dev/zero of="$DEVICE" bs=4096 count=50 oflag=direct status=none
  await 15 scrape_has 'nvpath_nic_retransmits_total\{device="rxe_host1/1",counter="completer_retry_err".*'
  expect_series "nvpath_volume_requests_total\{$volume,op=\"write\"\} 50"
  expect_series "nvpath_volume_bytes_total\{$volume,op=\"write\"\} 204800"
  expect_series "nvpath_copy_latency_seconds_count\{$volume,copy=\"remote\",op=\"write\"\} 50"
  expect_equal "$(page_sum 'nvpath_path_latency_seconds_count.*op="write"')" 50
  expect_series "nvpath_path_nic_info\{$volume,path=\"first\",device=\"rxe_host1/1\"\} 1"
  expect_series "nvpath_path_nic_info\{$volume,path=\"second\",device=\"host2\"\} 1"
  refute page_has 'nvpath_(nic_pause|nic_ecn|mirror).*'

  link_fault 1 loss 100%
  await_log 'path is down[^[]*\[NIC counters just before: rxe_host1/1 in [0-9]+ s: [^]]*retransmits'
  link_heal 1
  ana_set 2 non-optimized
  await 20 scrape_has "nvpath_path_reconnects_total\{$volume,path=\"first\"\} [1-9]"
  await 10 scrape_has "nvpath_path_ana_state\{$volume,path=\"second\",state=\"non-optimized\"\} 1"

  listen_at 192.0.2.200:14421 # not an address of this host
  expect_exit 1 ctl reload
  expect_match "$OUTPUT" 'cannot serve metrics at 192.0.2.200:14421.*change metrics-listen'
  listen_at 127.0.0.1:14421
  ctl reload
  scrape 14421
  refute scrape
  listen_at off
  ctl reload
  refute scrape 14421
}

fake_mlx5_port() {
  local counters=/sys/class/infiniband/rxe_host1/ports/1/hw_counters
  mkdir "$WORK/mlx5"
  set_attributes "$WORK/mlx5" np_ecn_marked_roce_packets=7 np_cnp_sent=6 rp_cnp_handled=5 \
    rp_cnp_ignored=0 packet_seq_err=4 out_of_buffer=3 req_cqe_error=2 roce_adp_retrans=N/A
  mount --bind "$WORK/mlx5" "$counters"
  defer umount "$counters"
}

prometheus_start() {
  cat >"$WORK/prometheus.yml" <<YAML
global: {scrape_interval: 1s, evaluation_interval: 2s}
rule_files: [$SOURCE_DIR/contrib/prometheus/*.rules.yml]
scrape_configs: [{job_name: nvpath, static_configs: [{targets: ["127.0.0.1:14420", "127.0.0.1:14431", "127.0.0.1:14432"]}]}]
YAML
  "$1/prometheus" --config.file="$WORK/prometheus.yml" --storage.tsdb.path="$WORK/tsdb" \
    --web.listen-address=127.0.0.1:9090 >"$WORK/prometheus.log" 2>&1 &
}

# dashboard_has_data NAME: every query, as Grafana would send it with all volumes chosen, gives a number.
dashboard_has_data() {
  # shellcheck disable=SC2016 # Grafana's variables
  gojq -r '.. | .expr? // empty
    | gsub("\\$__rate_interval"; "1m") | gsub("\\$(volume|instance)"; ".*")
    | "url = \"http://127.0.0.1:9090/api/v1/query?query=\(@uri)\""' \
    "$SOURCE_DIR/contrib/grafana/$1.json" >"$WORK/queries"
  curl -sg -m 20 --fail-early -K "$WORK/queries" >"$WORK/answers" || return
  # shellcheck disable=SC2016 # jq's variable
  gojq -rn --rawfile queries "$WORK/queries" --slurpfile answers "$WORK/answers" '
    $queries | rtrimstr("\n") | split("\n") | to_entries[]
    | select(any($answers[.key].data.result[]?; .value[1] != "NaN") | not) | .value' \
    >"$WORK/unanswered.log" || return
  [[ -s $WORK/queries && ! -s $WORK/unanswered.log ]]
}

served_families() { awk '$2 == "TYPE" { print $3, $4 }' "$WORK/page.log" | sort; }
documented_families() {
  awk -F '[|` ]+' '/^\| `nvpath_/ { print $2, $3 }' "$SOURCE_DIR/docs/metrics.md" | sort
}
reference_matches() { scrape && diff <(documented_families) <(served_families) >"$WORK/diff.log"; }

TIME_LIMIT["prometheus_answers_the_dashboard"]=150
case_prometheus_answers_the_dashboard() {
  local tools=$BUILD_DIR/tests/prometheus/bin name
  [[ -x $tools/prometheus ]] || fail "on the host, run: tests/prometheus/fetch $BUILD_DIR"
  disk_add remote 8
  target_start
  fake_mlx5_port
  prometheus_start "$tools"
  DAEMON=nvpathd-fake-mlx5 mirror_start '1 name=a\b' 2 "keep-alive-tmo = 2s" "mirror-timeout = 10s" \
    "baseline-read = 1s" "baseline-write = 1s" "rollback-window = 1s"
  load_start steady "$DEVICE" --bssplit=4k/100 --size=1m

  POLL_INTERVAL=1 await 40 reference_matches
  "$tools/promtool" check metrics <"$WORK/page.log"
  expect_series 'nvpath_nic_ecn_marks_total\{device="rxe_host1/1".*\} 7'
  refute page_has '.*roce_adp_retrans.*'
  while read -r name; do expect_series "$name\{.*"; done \
    < <(grep -ohE 'nvpath_[a-z0-9_]+' "$SOURCE_DIR/contrib/prometheus/nvpath.rules.yml" | sort -u)
  POLL_INTERVAL=1 await 60 dashboard_has_data nvpath
  load_stop

  await_log 'pause storm: host1 is receiving [0-9]+ pause frames a second \(rx_prio3_pause\)'
  expect_equal "$(grep -c 'Pause storm: host1' "$DAEMON_LOG")" 1
  ctl rollback "$VOLUME"
  await_log 'local copy serves alone \[NIC counters just before: [^]]*[0-9]+ pause frames \(rx_prio3_pause\)'
  expect_match "$(ctl --json report "$VOLUME" | gojq -r '[.. | .nic? // empty][0]')" \
    'host1 in [0-9]+ s: [0-9]+ pause frames'
  scrape
  expect_series 'nvpath_volume_rolled_back\{volume="match"\} 1'
  expect_series 'nvpath_volume_serving\{volume="match",copy="local"\} 1'
}

# query_is PROMQL LABEL VALUES: the results have exactly these values of the label.
query_is() {
  [[ $(curl -s -m 10 --data-urlencode "query=$1" http://127.0.0.1:9090/api/v1/query |
    gojq -r "[.data.result[].metric.$2] | sort | join(\" \")") == "$3" ]]
}

TIME_LIMIT["prometheus_sees_the_fleet"]=240
case_prometheus_sees_the_fleet() {
  local tools=$BUILD_DIR/tests/prometheus/bin sick='ALERTS{alertname=~".*Sick"}'
  local settings=(1 2 "baseline-read = 1s" "baseline-write = 1s" "rollback-window = 1s")
  disk_add second 8
  target_start tcp tcp
  namespace_add 2 /dev/second
  prometheus_start "$tools"
  volume_start "${settings[@]}"
  on_host b volume_start "${settings[@]}" "nsid = 2"
  load_start first "$DEVICE" --bssplit=4k/100 --size=1m --rate_iops=100
  POLL_INTERVAL=1 await 90 dashboard_has_data nvpath-fleet
  load_stop
  await 10 query_is 'nvpath_canary_objection{reason="too-short"}' instance \
    "127.0.0.1:14420 127.0.0.1:14431"
  query_is "$sick" alertname ""

  port_unlink 2
  POLL_INTERVAL=1 await 30 query_is "$sick" traddr "$(target_addr 2)"
  query_is "$sick" alertname NvpathStorageSick
}
