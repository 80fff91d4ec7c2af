# Turns the "sample TRANSPORT SETUP FIGURE VALUE" lines of the rows into figures and ratios.
include "fio-matrix";

# The input is one transport's samples. Each ratio is above 1 where nvpath does better.
def results($transport):
  ((1, 2) as $node
   | map_values({value: .["node\($node)_longest_ms"], at_least: (.["node\($node)_still_waiting"] == 1)})
   | {title: "Longest commit, node \($node) dies", unit: "ms", figures: .}),
  ((1, 8) as $depth
   | map_values({value: .["iops_\($depth)"], at_least: false})
   | {title: "4 KiB 70/30, depth \($depth)", unit: "IOPS", figures: .})
  | .figures |= with_entries(select(.value.value))
  | select(.figures != {})
  | .transport = $transport
  | .unit as $unit | .figures.nvpath as $nvpath
  # Nothing follows from two lower bounds.
  | if $nvpath == null or $nvpath.at_least then . else
      .figures |= with_entries(if .key == "nvpath" then . else
        .value |= (.ratio = if $unit == "ms" then ratio(.value; $nvpath.value) else ratio($nvpath.value; .value) end)
      end)
    end;

def report:
  reduce (inputs | [splits(" +")] | map(select(. != "")) | select(.[0] == "sample")) as $words
    ({}; .[$words[1]][$words[2]][$words[3]] = ($words[4] | tonumber))
  | {schema: 1, results: [("tcp", "rdma") as $transport | .[$transport] // {} | results($transport)]};

def header: ["Figure", "Over", "nvpath", "md RAID1", "nvpath / md", "md, failfast", "nvpath / failfast"];

def cells:
  .unit as $unit
  | def bound: if .at_least then "over " else "" end;
    def amount:
      if . == null then ""
      elif $unit == "ms" and .value >= 999.5 then "\(bound)\((.value / 100 | round) / 10) s"
      else "\(bound)\(.value | round) \($unit)" end;
    def factor: if .ratio then "\(bound)\(.ratio | rounded)x \(if $unit == "ms" then "shorter" else "the IOPS" end)" else "" end;
    [.title, (.transport | ascii_upcase), (.figures | (.nvpath | amount), (.md, .failfast | amount, factor))];

def markdown: header, (header | map("---")), (.results[] | cells) | "| \(join(" | ")) |";

def table: [(header | map(ascii_upcase)), (.results[] | cells)] | columns;
