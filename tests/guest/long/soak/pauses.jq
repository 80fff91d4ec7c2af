# Says which faults stood during each long I/O of the soak, and how much of it passed while the daemon
# ran and the volume had a path. Times are milliseconds since 1970. It reads the daemon's log, and:
#   fault FROM TO KIND    io FROM TO VOLUME    away FROM TO (no daemon, or no link to the target)

def timed($word):
  .[] | split(" ") | select(.[0] == $word) | {from: (.[1] | tonumber), to: (.[2] | tonumber), name: .[3]};

def events:
  .[] | capture("^(?<date>[0-9T:-]{19})[.](?<ms>[0-9]{3})Z [a-z]+ \\[(?<event>[a-z-]+)\\] (?<text>.*)")
  | .at = (.date + "Z" | fromdate) * 1000 + ("1" + .ms | tonumber) - 1000;

# From each start of the daemon, or loss of the volume's last path, until it has one.
def pathless($volume):
  reduce .[] as $entry ({spans: []};
    ($entry.text | startswith($volume + ": ")) as $ours
    | if ($ours and $entry.event == "no-path") or ($entry.text | test("^nvpathd .* is running")) then
        .since //= $entry.at
      elif .since and $ours and ($entry.event == "path-up" or ($entry.text | test("usable paths: [1-9]"))) then
        .spans += [{from: .since, to: $entry.at}] | .since = null
      else . end)
  | .spans;

def overlaps($other): .from < $other.to and $other.from < .to;

# The longest part of it that none of the spans covers.
def longest_outside($spans):
  . as $pause
  | reduce ($spans | map(select(overlaps($pause))) | sort_by(.from)[]) as $span ({at: .from, longest: 0};
      {at: ([.at, $span.to] | max), longest: ([.longest, $span.from - .at] | max)})
  | [.longest, $pause.to - .at] | max;

def blame($faults):
  . as $pause
  | ($faults | map(select(overlaps($pause))) | sort_by(.from) | map(.name) | join(", ") | select(. != ""))
    // ($faults | map(select(.to <= $pause.from)) | max_by(.to) // empty | "after " + .name)
    // "none";

def seconds: (. / 100 | round) as $tenths | "\($tenths / 10 | floor).\($tenths % 10) s";
def pad($width): . + " " * ([$width - length, 1] | max);
def line: (.[0] | pad(8)) + (.[1] | pad(10)) + (.[2] | pad(24)) + .[3];

[inputs] | [timed("fault")] as $faults | [timed("away")] as $away | [events] as $events
| [[timed("io")] | group_by(.name)[] | .[0].name as $volume | ($away + ($events | pathless($volume))) as $down
   | .[] | {$volume, length: (.to - .from), up: longest_outside($down), faults: blame($faults)}]
| (["volume", "pause", "with a path and daemon", "faults"] | line),
  (group_by([.volume, .faults]) | map(max_by(.length) + {up: (map(.up) | max)}) | sort_by(-.length)[]
   | [.volume, (.length | seconds), (.up | seconds), .faults] | line),
  "The longest pause while a path and the daemon were up: "
  + (max_by(.up) | if . and .up >= 1000 then "\(.up | seconds), on \(.volume) (\(.faults))" else "under 1 s" end)
