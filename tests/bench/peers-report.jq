# Turns the "sample TRANSPORT HOST FIGURE VALUE" lines of the rows into a table.
include "fio-matrix";

def report:
  reduce (inputs | [splits(" +")] | map(select(. != "")) | select(.[0] == "sample")) as $words
    ({}; .[$words[1]][$words[2]][$words[3]] += [$words[4] | tonumber])
  | {schema: 1, samples: .};

# The input is one transport's samples. A row that was not run gives nothing.
def rows($transport):
  def row($title; $name; cell):
    [.nvpath, .kernel, .kernel_tuned, .spdk_host | .[$name] | if . then cell else "" end]
    | select(any(. != "")) | [$title, ($transport | ascii_upcase)] + .;
  def count: "\(add) of \(length)";
  row("Longest commit, worst round"; "linux_sqlite_longest_ms"; "\(max | round) ms"),
  row("The late write reached the disk"; "ghost_landed"; count),
  row("The newer write was lost"; "write_lost"; count),
  ((1, 8) as $depth | row("IOPS at depth \($depth), median"; "iops_\($depth)"; "\(median | round)"));

def table:
  [["FIGURE", "OVER", "NVPATH", "LINUX", "LINUX, TUNED", "SPDK, TUNED"],
   (("tcp", "rdma") as $transport | .samples[$transport] // {} | rows($transport))]
  | columns;
