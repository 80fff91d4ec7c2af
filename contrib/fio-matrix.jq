# Turns fio's reports into medians, and those into a table. For fio-matrix and the benchmarks.

def median: sort | if length == 0 then null else (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2 end;
def rounded: if . >= 100 then round else . * 100 | round / 100 end;
def ratio(a; b): if a and b and b > 0 then a / b else null end;

# The input is an array of rows of strings.
def columns:
  (transpose | map(map(length) | max)) as $widths
  | .[] | [to_entries[] | .value + " " * ($widths[.key] + 2 - (.value | length))] | add | sub(" +$"; "");

# From lines of "JOB.prerun.txt:UPTIME cpu USER NICE SYSTEM IDLE IOWAIT ...". Idle time is exact
# where busy time is only sampled, so busy is what idle leaves.
def busy_cores($cores):
  reduce (split("\n")[] | select(. != "") | split(":") | {file: .[0], words: .[1] | split(" ")}) as $line
    ({}; .[$line.file] = ($line.words | {at: .[0] | tonumber, idle: ((.[5] | tonumber) + (.[6] | tonumber))}))
  | . as $marks
  | with_entries(
      select(.key | endswith(".postrun.txt")) | .key |= rtrimstr(".postrun.txt")
      | $marks[.key + ".prerun.txt"] as $before
      | .value |= $cores - (.idle - $before.idle) / 100 / (.at - $before.at));

def sample($busy):
  (.jobname | split(".")) as [$round, $load, $device]
  | $busy[.jobname] as $cores
  | .mixed | .lat_ns.percentile as $ns
  | {round: ($round | tonumber), $load, $device, iops,
     p50_us: ratio($ns["50.000000"]; 1000), p99_us: ratio($ns["99.000000"]; 1000),
     p999_us: ratio($ns["99.900000"]; 1000), cpu_us: ratio($cores * 1e6; .iops)};

def figures: "iops", "p50_us", "p99_us", "p999_us", "cpu_us";

def summary:
  . as $samples
  | reduce figures as $figure (.[0] | {load, device};
      .[$figure] = ($samples | map(.[$figure] // empty) | {median: median, min: min, max: max}));

def load_order: split("-") | [(.[0] | rtrimstr("k") | tonumber), .[1], (.[2] | tonumber)];

def results($cpu; $cores; $devices):
  ($cpu | busy_cores($cores)) as $busy
  | [inputs.jobs[] | sample($busy)]
  | {schema: 1, samples: .,
     results: (group_by([(.load | load_order), (.device as $name | $devices | index([$name]))]) | map(summary))};

# The spread is half of the range, as a share of the median.
def with_spread:
  if .median == null then "-"
  elif .min == .max or .median <= 0 then "\(.median | rounded)"
  else "\(.median | rounded) ±\(50 * (.max - .min) / .median | round)%" end;

def table:
  [["LOAD", "DEVICE", "IOPS", "P50 µs", "P99 µs", "P99.9 µs", "CPU µs PER I/O"],
   (.results[] | [.load, .device, (.[figures] | with_spread)])]
  | columns;
