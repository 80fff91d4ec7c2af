# Draws compare.json as SVG. Both charts are two panels, RDMA and TCP, side by side.

def panel_width: 340;
def panel_height: 200;
def blue: "#0072b2";
def orange: "#d55e00";
def green: "#009e73";
def grey: "#555";

def tenths: . * 10 | round / 10;

def element($name; $attributes):
  "<\($name) \($attributes | to_entries | map("\(.key)=\"\(.value | (numbers | tenths) // .)\"") | join(" "))";
def shape($name; $attributes): element($name; $attributes) + "/>";
def text($x; $y; $anchor): element("text"; {$x, $y, "text-anchor": $anchor}) + ">\(@html)</text>";
def line($x1; $y1; $x2; $y2; $stroke): shape("line"; {$x1, $y1, $x2, $y2, $stroke});
def level($y; $stroke): line(0; $y; panel_width; $y; $stroke), text(-6; $y + 4; "end");

# `panel` draws with the transport's name as its input. $legend is of [colour, name].
def chart($title; $note; $legend; panel):
  "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 840 330\" font-family=\"sans-serif\" font-size=\"12\">",
  "<title>\($title | @html)</title>",
  shape("rect"; {width: 840, height: 330, fill: "white"}),
  "<g font-size=\"15\">", ($title | text(420; 22; "middle")), "</g>",
  ((["rdma", "Soft-RoCE", 65], ["tcp", "TCP", 480]) as [$transport, $name, $left]
   | "<g transform=\"translate(\($left) 55)\">", ($name | text(panel_width / 2; -8; "middle")),
     ($transport | panel), "</g>"),
  ($legend | to_entries[] | (65 + 250 * .key) as $x
   | shape("rect"; {$x, y: 290, width: 10, height: 10, fill: .value[0]}), (.value[1] | text($x + 15; 299; "start"))),
  "<g fill=\"\(grey)\">", ($note | text(65; 320; "start")), "</g>",
  "</svg>";

def comparison_chart:
  [.ratios[] | select((.load | startswith("4k-mixed-")) and (.peer | endswith("-reads") | not))] as $ratios
  | [["nvpath", blue, "nvpath / Linux multipath"], ["mirror", orange, "mirror / md RAID1"],
     ["faster-mirror", green, "the same, with mirror-reads = faster"]] as $series
  | ([$ratios[].iops.max, 2] | max * 2 | ceil / 2) as $top
  | def y: panel_height * (1 - . / $top);
    chart("IOPS as a ratio to the peer at its best iopolicy, 4k random, 70% reads";
          "Emulated guest, not hardware. Medians, with the range over the rounds. Above 1x nvpath is ahead.";
          $series | map(.[1:]);
          . as $transport
          | (range(0; $top + 0.1; 0.5) | . as $value | "\(.)x" | level($value | y; if $value == 1 then "black" else "#ddd" end)),
            ([1, 4, 8, 16, 64] | to_entries[] | .value as $depth | (panel_width / 5 * (.key + 0.5)) as $middle
             | ("depth \($depth)" | text($middle; panel_height + 16; "middle")),
               ($series | to_entries[] | .value as [$device, $fill] | ($middle + 17 * (.key - 1)) as $x
                | $ratios[] | select(.device == "\($transport)-\($device)" and .load == "4k-mixed-\($depth)") | .iops
                | shape("rect"; {x: ($x - 8), y: (.median | y), width: 16, height: (panel_height - (.median | y)), $fill}),
                  line($x; .min | y; $x; .max | y; "black"))));

def failover_chart:
  (.failover // {}) as $samples
  | def x: panel_width * (. + 2) / 14;
    def y: panel_height * (1 - ([., 1] | max | log10) / 4.3);
    chart("Raw device: longest I/O of each 0.1 s, when the link in use turns into a black hole at 0 s";
          "Emulated guest, default settings. 200 IOPS that never rewrite a block, unlike a filesystem. In a gap, no I/O ended.";
          [[blue, "nvpath"], [orange, "Linux multipath"]];
          . as $transport
          | (([1, "1 ms"], [10, "10 ms"], [100, "0.1 s"], [1000, "1 s"], [10000, "10 s"]) as [$value, $name]
             | $name | level($value | y; "#ddd")),
            (range(-2; 13; 2) | . as $second | "\(.) s" | text($second | x; panel_height + 16; "middle")),
            line(0 | x; 0; 0 | x; panel_height; grey),
            ((["kernel", orange], ["nvpath", blue]) as [$host, $fill]
             | $samples[$transport][$host] // empty | [.trace_at_s, .trace_ms] | transpose[]
             | select(.[0] >= -2 and .[0] <= 12)
             | shape("circle"; {cx: (.[0] | x), cy: (.[1] | y), r: (if .[1] > 200 then 4 else 2 end), $fill})));
