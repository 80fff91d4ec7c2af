# Turns the parts of tests/bench/compare into ratios and verdicts.
include "fio-matrix";

def spread: {median: median, min: min, max: max};

# Two devices are compared within each round, because the guest's speed drifts between rounds.
def paired($figure; $device; $peer):
  group_by(.round)
  | map(ratio(map(select(.device == $device))[0][$figure]; map(select(.device == $peer))[0][$figure]) // empty)
  | select(length > 0) | spread;

def pairs:
  ("rdma", "tcp") as $transport
  | (["nvpath", "linux"], ["mirror", "md"], ["faster-mirror", "md"], ["mirror", "md-remote-reads"])
  | {device: "\($transport)-\(.[0])", peer: "\($transport)-\(.[1])"};

# Against whichever iopolicy has the best median. The best of each round would add up the noise.
def ratios:
  [group_by(.load | load_order)[] as $samples
   | pairs as $pair
   | [("", "+round-robin", "+queue-depth") as $policy
      | ($pair.peer + $policy) as $peer | $samples
      | $pair + {load: .[0].load, iopolicy: ($policy[1:] | if . == "" then "numa" else . end),
                 iops: paired("iops"; $pair.device; $peer), p99: paired("p99_us"; $pair.device; $peer)}]
   | select(length > 0) | min_by(.iops.median) + {against_default: .[0].iops.median}];

# How much each "NAME NUMBER" line grew during the sample's load, per I/O.
def growth:
  def counts: [split("\n")[] | select(. != "") | split(" ") | {key: .[0], value: .[1] | tonumber}] | from_entries;
  (.before | counts) as $before | .ios as $ios
  | .after | counts | with_entries(.value = (.value - ($before[.key] // 0)) / $ios);

def medians: . as $all | map(keys) | add | unique | map(. as $key | {$key, value: [$all[][$key] // 0] | median}) | from_entries;

# The fastest round: in a slow spell of the guest, every figure of a round doubles.
def profile:
  group_by([(.load | load_order), .device])[]
  | (max_by(.ios) | growth + {fio: (.fio_ns / .ios)}) as $each
  | (.[0] | {device, load})
    + {cpu_us: ($each | del(.worker_runs) | map_values(. / 1000)), worker_runs: $each.worker_runs};

# A doorbell is also counted as a write.
def calls:
  group_by(.device)[] | .[0].device as $device
  | map(growth | .write = (.write // 0) - (.doorbell // 0))
  | {$device, by_call: medians, total: map(del(.doorbell) | add) | spread};

def judged($measure; $bound; $limit):
  {$measure, result: ., target: "\($bound) \($limit)",
   verdict: (if {"at least": (.median >= $limit), "at most": (.median <= $limit), under: (.median < $limit)}[$bound]
             then "met" else "missed" end)};

def iops_target($setup):
  (.load | load_order) as [$kib, $kind, $depth]
  | (if $kib == 128 then {"tcp-linux": 1}
     elif $kib != 4 or $kind != "mixed" then {}
     elif $depth == 1 then {"rdma-linux": 0.9, "tcp-linux": 0.9}
     elif $depth <= 16 then {"rdma-linux": 1, "rdma-md": 0.9, "tcp-linux": (if $depth == 8 then 1.2 else null end)}
     else {} end)[.peer] as $limit
  | select($limit) | "IOPS of \(.device) / \(.peer), \(.load)\($setup)" as $measure
  | .iops | judged($measure; "at least"; $limit);

def targets:
  (.ratios | sort_by(.device | endswith("mirror"), .)[] | iops_target("")),
  (.one_cpu_ratios[] | iops_target(", links on one CPU")),
  (.paced.samples // [] | paired("p99_us"; "rdma-nvpath"; "rdma-linux")
   | judged("p99 of rdma-nvpath / rdma-linux, at half its peak"; "at most"; 1.1)),
  (.calls[] | .device as $device | .total
   | judged("system calls per I/O of \($device), depth 16"; "under"; 0.5));

def report:
  reduce inputs as $part ({}; .[input_filename | ltrimstr("parts/") | rtrimstr(".json")] = $part)
  | {schema: 1, results: [(.targets, .large, .others).results[]?],
     samples: [(.targets, .large, .others).samples[]?], one_cpu,
     paced, profile: [.profile.samples // [] | profile], calls: [.calls.samples // [] | calls],
     failover: .failover.samples}
  | .ratios = (.samples | ratios)
  | .one_cpu_ratios = (.one_cpu.samples // [] | ratios)
  | .targets = [targets];

def with_range: "\(.median | rounded) (\(.min | rounded)-\(.max | rounded))";

def ratio_table:
  [["LOAD", "DEVICE", "PEER", "ITS BEST IOPOLICY", "IOPS RATIO", "P99 RATIO", "IOPS RATIO TO ITS DEFAULT"],
   (.[] | [.load, .device, .peer, .iopolicy, (.iops, .p99 | with_range), "\(.against_default | rounded)"])]
  | columns;

def tables:
  table, "",
  (.paced // empty | "At half of Linux's peak:", table, ""),
  (.ratios | ratio_table), "",
  (select(.one_cpu) | "With links that receive on one CPU:", (.one_cpu | table), (.one_cpu_ratios | ratio_table), ""),
  ([["CPU µs PER I/O", "LOAD", "KERNEL THREADS", "NVPATHD", "FIO", "WORKER RUNS"],
    (.profile[] | [.device, .load, (.cpu_us | .kernel, .nvpathd, .fio | "\(round)"),
                   "\(.worker_runs // 0 | rounded)"])] | columns), "",
  (.calls[] | "Calls per I/O of \(.device): \(.by_call | [to_entries[] | select(.value >= 0.01)
                                               | "\(.key) \(.value | rounded)"] | join(", "))"), "",
  ([["MEASURE", "RESULT", "TARGET", "VERDICT"],
    (.targets[] | [.measure, (.result | with_range), .target, .verdict])] | columns);
