// One entry's plot, for all the clips in the player. Its x is the player's frame.

const MAX_LINES = 8, PLOT_HEIGHT = 96, AXIS_WIDTH = 52, MAX_LISTED = 1024;
const DASHES = [[], [6, 3], [2, 3], [8, 3, 2, 3]];

// The columns that "0-3, 7" names, or all of them.
function chosenColumns(text, width) {
  const spans = [...text.matchAll(/(\d+)(?:\s*-\s*(\d+))?/g)].map(([, from, to]) => [Number(from), Number(to ?? from)]);
  const chosen = upTo(width).filter((column) => spans.some(([from, to]) => from <= column && column <= to));
  return chosen.length ? chosen : upTo(width);
}

function tickText(value) {
  const size = Math.abs(value), notation = size >= 1e12 || (size && size < 1e-3) ? "scientific" : "compact";
  return new Intl.NumberFormat("en", { notation, maximumSignificantDigits: 4 }).format(value || 0);
}

class Plot {
  area = element("div", { className: "area" });
  readout = element("div", { className: "readout" });
  cursor = element("div", { className: "playhead" });

  // Each part is a clip's `source` with its `entry` of this name. `view` is what the plots share.
  constructor(name, parts, view) {
    Object.assign(this, { name, parts, view, width: Math.max(...parts.map(({ entry }) => entry.width)) });
    const picker = this.width > 1 ? element("input", {
      type: "text", value: view.columns.get(name) ?? "", placeholder: `0-${this.width - 1}`,
      ariaLabel: `Which numbers of ${name}`, title: "Which of its numbers, such as 0-3, 7",
      oninput: () => (view.columns.set(name, picker.value), this.build()),
    }) : null;
    const title = element("div", { className: "bar" }, element("h3", { className: "one-line", title: name }, name), picker);
    this.node = element("div", { className: "plot" }, element("div", { className: "side" }, title, this.readout), this.area);
  }

  build() {
    const { parts, view } = this, quiet = getComputedStyle($("clock")).color;
    this.close();
    this.columns = chosenColumns(view.columns.get(this.name) ?? "", this.width);
    this.isHeat = this.columns.length > (view.isShared ? DASHES.length : MAX_LINES);
    this.node.classList.toggle("heat", this.isHeat);
    this.ranges = this.isHeat && heatRanges(parts, this.columns);
    this.lines = this.columns.slice(0, MAX_LISTED).flatMap((column, order) =>
      parts.filter(({ entry }) => column < entry.width).map((part) => ({
        ...part, column, dash: view.isShared && !this.isHeat ? DASHES[order] : [],
        colour: view.isShared ? part.source.colour : this.isHeat ? null : COLOURS[order],
      })));
    const drawn = this.isHeat ? [] : this.lines, xs = upTo(view.frames);
    const axis = { stroke: quiet, font: `11px ${getComputedStyle(this.area).fontFamily}`, ticks: { show: false }, gap: 3 };
    const grid = { show: !this.isHeat, stroke: "#8884", width: 1 };
    const isFlag = parts.every(({ entry }) => entry.kind === "b1");
    this.chart = new uPlot({
      ...this.size(), padding: [7, 8, 0, 0], legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: 6 }, bind: { dblclick: () => null } },
      scales: { x: { time: false, range: () => view.span }, y: this.isHeat || isFlag ? { range: [0, 1] } : {} },
      axes: [
        { ...axis, grid: { show: false }, size: 18, space: 70, incrs: upTo(27).map((n) => [1, 2, 5][n % 3] * 10 ** Math.floor(n / 3)) },
        { ...axis, grid, size: AXIS_WIDTH, space: 22, values: (_, ticks) => ticks.map((tick) => (this.isHeat ? "" : tickText(tick))) },
      ],
      series: [{}, ...(this.isHeat ? [{ show: false }] : drawn.map(({ colour, dash }) => ({
        stroke: colour, dash, width: xs.length > 2000 ? 1 / devicePixelRatio : 1.5, // a hairline is far quicker
        points: { show: false, size: 4, fill: colour, filter: (chart, series) => loneIndices(chart.data[series]) },
      })))],
      hooks: {
        draw: [(chart) => (this.isHeat && this.drawHeat(chart), this.placeMarks())],
        setSelect: [(chart) => this.zoom(chart)],
      },
    }, [xs, ...(this.isHeat ? [xs] : drawn.map((line) => this.series(line, xs)))], this.area);
    this.marks = element("div");
    const { over } = this.chart;
    over.append(this.marks, this.cursor);
    const share = (event) => (event.clientX - over.getBoundingClientRect().left) / over.clientWidth;
    // uPlot keeps the click that ends a drag to itself.
    over.onclick = (event) => view.onSeek(Math.round(view.span[0] + share(event) * (view.span[1] - view.span[0])));
    over.onmousemove = (event) => this.isHeat && this.pointAt(event);
    this.listValues();
  }

  size() {
    const rows = this.isHeat ? Math.max(1, 0.6 * this.parts.length) : 1;
    return { width: Math.max(120, this.area.clientWidth), height: Math.round(PLOT_HEIGHT * rows) };
  }

  series({ entry, source, column }, xs) {
    return xs.map((x) => {
      const start = entry.start(this.view.rowAt(source, x), source.cell), value = entry.values[start + column];
      return start >= 0 && Number.isFinite(value) ? value : null;
    });
  }

  zoom(chart) {
    const { left, width } = chart.select;
    if (!width) return;
    const [from, to] = [left, left + width].map((at) => Math.round(chart.posToVal(at, "x")));
    chart.setSelect({ width: 0, height: 0 }, false);
    if (to > from) this.view.onZoom([from - 0.5, to + 0.5]);
  }

  drawHeat({ ctx: context, bbox: box }) {
    const { view, parts } = this, [from, to] = view.span, band = box.height / parts.length;
    const place = (x) => box.left + ((x - from) / (to - from)) * box.width;
    context.save();
    context.beginPath();
    context.rect(box.left - 8 * devicePixelRatio, box.top, box.width + 8 * devicePixelRatio, box.height);
    context.clip();
    context.imageSmoothingEnabled = false;
    parts.forEach((part, order) => {
      const [first, last] = [from + 0.5, to - 0.5].map((x) => view.rowAt(part.source, x));
      const [left, right] = [first, last + 1].map((row) => place(view.frameOf(part.source, row) - 0.5));
      const top = box.top + order * band, height = band - (view.isShared ? 2 : 0);
      context.drawImage(heatPicture(part, this.columns, this.ranges, first, last, box.width, height), left, top, right - left, height);
      context.fillStyle = part.source.colour;
      if (view.isShared) context.fillRect(box.left - 8 * devicePixelRatio, top, 5 * devicePixelRatio, height);
    });
    context.restore();
  }

  // Brings the number under the pointer into view in the list.
  pointAt(event) {
    const { top, height } = this.chart.over.getBoundingClientRect();
    const down = clamp((event.clientY - top) / height, 0, 0.9999) * this.parts.length;
    const { entry } = this.parts[Math.floor(down)], column = this.columns[Math.floor((down % 1) * this.columns.length)];
    this.readout.querySelector(".pointed")?.classList.remove("pointed");
    const line = this.lines.find((line) => line.entry === entry && line.column === column);
    if (!line) return;
    line.node.classList.add("pointed");
    this.readout.scrollTop = line.node.offsetTop - this.readout.clientHeight / 3;
  }

  placeMarks() {
    const mark = (className, source, row, label) => {
      const node = element("div", { className: `mark ${className}` });
      node.dataset.label = label;
      this.put(node, this.view.frameOf(source, row));
      return node;
    };
    this.marks.replaceChildren(...this.parts.flatMap(({ entry, source }) => {
      const { event, event_frame: frame } = source.clip, bad = entry.firstBad(source.cell);
      return [
        ...(frame == null ? [] : [mark("event", source, frame, event)]),
        ...(bad ? [mark("bad", source, bad.frame, bad.text)] : []),
      ];
    }));
  }

  put(node, frame) {
    const [from, to] = this.view.span, share = (frame - from) / (to - from);
    node.hidden = share < 0 || share > 1;
    node.style.transform = `translateX(${100 * share}%)`;
  }

  listValues() {
    for (const line of this.lines) {
      line.value = element("span", { className: "value" });
      const key = line.colour ? element("i", { className: "key", style: `color: ${line.colour}` }) : null;
      if (line.dash?.length) key.style.borderTopStyle = line.dash[0] > 2 ? "dashed" : "dotted";
      const index = element("span", { className: "quiet" }, line.entry.indexText(line.column));
      line.node = element("div", {}, key, index, line.value);
    }
    const hasLongValues = this.parts.some(({ entry }) => entry.kind[1] === "8" || entry.sides.length > 1);
    this.readout.classList.toggle("wide", hasLongValues || this.lines.length <= 4);
    const more = this.columns.length > MAX_LISTED ? [element("div", { className: "quiet" }, "Name others above.")] : [];
    this.readout.replaceChildren(...this.lines.map(({ node }) => node), ...more);
    this.readout.onscroll = () => (this.scrolled = this.readout.scrollTop / this.readout.scrollHeight, this.frame = null);
    Object.assign(this, { frame: null, scrolled: 0 });
  }

  // While it plays, only the lines near the visible ones of a long list are kept up.
  follow(frame, isPlaying) {
    if (!this.chart || (frame === this.frame && isPlaying === this.wasPlaying)) return;
    Object.assign(this, { frame, wasPlaying: isPlaying });
    this.put(this.cursor, frame);
    const first = Math.max(0, Math.floor(this.scrolled * this.lines.length) - 4);
    for (const { entry, source, column, value } of isPlaying ? this.lines.slice(first, first + 24) : this.lines) {
      // A shorter clip holds its last frame.
      const start = entry.start(Math.min(this.view.rowAt(source, frame), entry.frames - 1), source.cell);
      setText(value, start < 0 ? "gap" : entry.text(start + column));
      value.classList.toggle("bad", start >= 0 && !Number.isFinite(entry.values[start + column]));
    }
  }

  redraw() {
    this.frame = null;
    this.chart?.batch((chart) => {
      chart.setSize(this.size());
      chart.setScale("x", { min: this.view.span[0], max: this.view.span[1] });
    });
  }

  close() {
    this.chart?.destroy();
    this.chart = null;
  }
}

// A value between two gaps has no line, so it gets a dot.
function loneIndices(values) {
  const lone = upTo(values.length).filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
  return lone.length ? lone : null;
}
