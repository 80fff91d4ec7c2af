# Turns the "sample SETTING FIGURE VALUE" lines of scale-rows.sh into verdicts.
include "fio-matrix";

def figure($setting; $name): .[$setting][$name] // [] | median // empty;
def judged($target; met): . + {$target, verdict: (if met then "met" else "missed" end)};
def row($title; values; $unit): [values] | select(length > 0) | {$title, values: ., $unit};

# What a timing may exceed its target by, since two runs of the same thing differ by as much.
def noise: 1.25;

def growth($title; $name; $divisor; $unit; $allowance):
  row("\($title): 1, 5, 20 volumes"; figure("1", "5", "20"; $name) / $divisor; $unit)
  | select(.values | length == 3)
  | .ratios = [.values[1] / .values[0], .values[2] / .values[1]]
  | judged("at most 5x, 4x" + (if $allowance > 1 then " (+25%)" else "" end);
           .ratios[0] <= 5 * $allowance and .ratios[1] <= 4 * $allowance);

def ratio($title; $one; $other; $name):
  row($title; figure($one, $other; $name) / 1000; "s")
  | select(.values | length == 2) | .ratios = [.values[1] / .values[0]];

def beside($title; $without; $setting; $least):
  def pair($what; $name; $divisor; $unit):
    row("\($what): alone, \($title)"; figure($without, $setting; $name) / $divisor; $unit)
    | select(.values | length == 2) | .ratios = [.values[1] / .values[0]];
  (pair("throughput"; "iops"; 1; "IOPS") | judged("at least \($least)x"; .ratios[0] >= $least)),
  (pair("p99"; "p99_us"; 1000; "ms") | judged("at most \(noise)x"; .ratios[0] <= noise));

def results:
  (row("idle CPU: 1 volume"; figure("1"; "idle_cpu_ppm") / 1e4; "%") | judged("under 1%"; .values[0] < 1)),
  row("idle CPU: 5, 20 volumes"; figure("5", "20"; "idle_cpu_ppm") / 1e4; "%"),
  row("idle wake-ups: 1, 5, 20 volumes"; figure("1", "5", "20"; "idle_wake_ups_per_minute") / 60; "a second"),
  (row("memory: 1 volume, whole process"; figure("1"; "memory_kib") / 1024; "MiB")
   | judged("under 64 MiB"; .values[0] < 64)),
  (row("memory: growth under load"; .["1"].loaded_memory_kib // empty | max - first; "KiB")
   | judged("flat (under 128 KiB)"; .values[0] < 128)),
  growth("memory"; "memory_kib"; 1024; "MiB"; 1),
  growth("start-up"; "start_ms"; 1000; "s"; noise),
  growth("start-up CPU"; "start_cpu_ms"; 1000; "s"; noise),
  growth("scrape CPU"; "scrape_cpu_us"; 1000; "ms"; noise),
  growth("status CPU"; "status_cpu_us"; 1000; "ms"; noise),
  (("scrape", "status") as $name
   | row("\($name) page faults: 1, 5, 20 volumes"; figure("1", "5", "20"; "\($name)_faults"); "each")),
  (row("each further volume: max-io-size 128, 32, 16 KiB, and that at queue-depth 32";
       figure("128KiB", "32KiB", "16KiB", "shallow"; "further_kib") / 1024; "MiB")
   | judged("12 MiB at the defaults"; .values[0] <= 12)),
  row("128k throughput: max-io-size 128, 32, 16 KiB";
      figure("128KiB", "32KiB", "16KiB"; "filling_kib_per_s") / 1024; "MiB/s"),
  (ratio("first device: 1, 64 volumes"; "1"; "64"; "first_device_ms")
   | judged("at most 1x (+25%)"; .ratios[0] <= noise)),
  (ratio("every device: 16, 64 volumes"; "16"; "64"; "start_ms")
   | judged("at most 4x (+25%)"; .ratios[0] <= 4 * noise)),
  row("stop: 1, 16, 64 volumes"; figure("1", "16", "64"; "stop_ms") / 1000; "s"),
  beside("beside a stalled volume"; "alone"; "stalled"; 0.9),
  beside("scraped every second"; "unscraped"; "scraped"; 0.97),
  row("scrape CPU: 2 volumes, after a load"; figure("busy"; "scrape_cpu_us") / 1000; "ms");

def report:
  reduce (inputs | [splits(" +")] | map(select(. != "")) | select(.[0] == "sample")) as $words
    ({}; .[$words[1]][$words[2]] += [$words[3] | tonumber])
  | {schema: 1, results: [results], samples: .};

def table:
  def listed($suffix): map("\(rounded)\($suffix)") | join(", ");
  [["FIGURE", "RESULT", "RATIO", "TARGET", "VERDICT"],
   (.results[]
    | [.title, "\(.values | listed("")) \(.unit)", (.ratios // [] | listed("x")), .target // "", .verdict // ""])]
  | columns;
