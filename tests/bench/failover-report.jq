# Turns the "sample TRANSPORT HOST FIGURE VALUE" lines of the rows into figures and verdicts.
include "fio-matrix";

# The input is one transport's samples. A row that was not run gives nothing.
def results($transport):
  def figure($host; $name): .[$host][$name] // [] | median;
  def row($title; $name; $unit):
    {$title, $transport, $unit, nvpath: figure("nvpath"; $name), kernel: figure("kernel"; $name)}
    | select(.nvpath);
  def judged($target; met): . + {$target, verdict: (if met then "met" else "missed" end)};

  figure("nvpath"; "healthy_p99_ms") as $healthy
  | (if $transport == "tcp" then 25 else 3 end) as $factor
  | (row("black hole: longest I/O"; "black_hole_ms"; "ms")
     | .ratio = ratio(.kernel; .nvpath) | judged("\($factor)x shorter than Linux"; .ratio >= $factor)),
    (row("link restored: carries I/O after"; "restored_ms"; "ms") | judged("within 3 s"; .nvpath <= 3000)),
    row("black hole, 200 IOPS: longest I/O"; "trace_longest_ms"; "ms"),
    row("healthy, 200 IOPS: p99"; "healthy_p99_ms"; "ms"),
    (row("one path 50 ms slower: p99"; "slow_p99_ms"; "ms")
     | .ratio = ratio(.nvpath; $healthy) | judged("within 2x of healthy"; .ratio <= 2)
     # Twice such a p99 would hide the whole delay.
     | if $healthy >= 25 then .verdict = "too noisy" else . end),
    row("no fault: throughput"; "iops"; "IOPS"),
    row("no fault: p99"; "p99_ms"; "ms"),
    row("no fault: longest I/O"; "longest_ms"; "ms"),
    (row("no fault: retried early"; "retried_percent"; "%") | judged("under 1%"; .nvpath < 1)),
    (row("fenced block, no mirror: longest I/O"; "fenced_ms"; "ms"),
     (row("no path, mirror: longest I/O"; "mirror_ms"; "ms") | judged("under 500 ms"; .nvpath < 500))
     | .rewrites = true);

# The stall depends on which write the fault swallowed, so a median would hide the bad rounds.
def commits:
  {sqlite: "SQLite on ext4", postgres: "PostgreSQL on XFS"} as $titles
  | ("linux", "spdk") as $target | ("sqlite", "postgres") as $database | ("tcp", "rdma") as $transport
  | (.[$transport] // {} | {nvpath, mirror, unlabelled, kernel}
     | map_values(.["\($target)_\($database)_longest_ms"] | if . then {longest_ms: max, best_round_ms: min} else . end))
  | select(any(.[]; . != null))
  | {title: $titles[$database], target: {linux: "Linux", spdk: "SPDK"}[$target], $transport} + .
  | if .nvpath and .kernel
    then .ratio = ratio(.kernel.longest_ms; .nvpath.longest_ms) | .verdict = (if .ratio >= 25 then "met" else "missed" end)
    else . end;

def report:
  reduce (inputs | [splits(" +")] | map(select(. != "")) | select(.[0] == "sample")) as $words
    ({}; .[$words[1]][$words[2]][$words[3]] += [$words[4] | tonumber])
  | {schema: 1, commits: [commits],
     results: [keys[] as $transport | .[$transport] | results($transport)], samples: .};

def duration: if . >= 999.5 then (. / 100 | round) as $tenths | "\($tenths / 10 | floor).\($tenths % 10) s" else "\(round) ms" end;

def commit_cells:
  def longest:
    if . == null then ""
    else [.longest_ms, .best_round_ms | duration] | if .[0] == .[1] then .[0] else "\(.[0]) (best round: \(.[1]))" end
    end;
  .title, .target, (.transport | ascii_upcase), (.nvpath, .kernel | longest),
  (if .ratio then "\(.ratio | floor)x: \(.verdict)" else "" end), (.mirror, .unlabelled | longest);

def commits_markdown:
  "| Longest commit | Target | Over | nvpath | Linux | Shorter by (25x wanted) | With a mirror | Without a label |",
  "|---|---|---|---|---|---|---|---|",
  (.commits[] | "| \([commit_cells] | join(" | ")) |");

# The input is an array of rows. Without any there is no table.
def table($heading; $header): select(length > 0) | $heading, ([$header] + . | columns), "";

def raw_table($heading):
  def amount($unit): if . then "\(rounded) \($unit)" else "" end;
  map(.unit as $unit
      | [.title, .transport, (.nvpath, .kernel | amount($unit)),
         (if .ratio then "\(.ratio | rounded)x" else "" end), .target // "", .verdict // ""])
  | table($heading; ["FAULT AND FIGURE", "OVER", "NVPATH", "LINUX", "RATIO", "TARGET", "VERDICT"]);

def tables:
  (.commits | map([commit_cells])
   | table("Synchronous commits, through a black hole on the path in use";
           ["LONGEST COMMIT", "TARGET", "OVER", "NVPATH", "LINUX", "25x WANTED", "WITH A MIRROR", "WITHOUT A LABEL"])),
  (.results | map(select(.rewrites | not)) | raw_table("Raw device, under a load that never rewrites a block")),
  (.results | map(select(.rewrites)) | raw_table("Raw device, rewriting 16 blocks"));
