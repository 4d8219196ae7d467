// One subject's plot, for all the clips in the player. Its x is the player's frame.

const MAX_LINES = 8, MAX_LISTED = 1024, TICK_SPACING = 26, POINTING_PIXELS = 8;
const DASHES = [[], [6, 3], [2, 3], [8, 3, 2, 3]];
// Each can be told from the others, on white and on black.
const LINE_COLOURS = [
  "#3f7be8", "#e8833a", "#2aa876", "#c65bcf", "#d4af1f", "#38b6d3", "#e25570", "#8a93a3",
  "#7d5cf0", "#8fba2b", "#a9683f", "#f08fc0", "#18848f", "#8fa9f5", "#8a8431", "#b03d82",
];

// What a plot's height spans, with a margin.
function valueRange(low, high) {
  if (low == null) return [0, 1];
  const margin = 0.08 * high - 0.08 * low || Math.abs(high) / 2 || 1;
  return [Math.max(low - margin, -Number.MAX_VALUE), Math.min(high + margin, Number.MAX_VALUE)];
}

// With as many digits as tell it from the next tick.
function tickText(value, step) {
  if (!value) return "0";
  const size = Math.abs(value), digits = clamp(Math.floor(Math.log10(size) + 1e-9) - Math.floor(Math.log10(step) + 1e-9) + 1, 1, 17);
  const rounded = Number(value.toPrecision(digits));
  if (size >= 1e9 || size < 1e-4) return rounded.toExponential().replace("+", "");
  return rounded.toLocaleString("en", { maximumSignificantDigits: digits });
}

// A value between two gaps has no line, so it gets a dot.
function loneIndices(values) {
  const lone = [];
  values.forEach((value, at) => {
    if (value != null && values[at - 1] == null && values[at + 1] == null) lone.push(at);
  });
  return lone.length ? lone : null;
}

class Plot {
  static boxTexts = new Map(); // by the subject's name. They outlast the clip.

  area = element("div", { className: "area" });
  over = element("div", { className: "over" });
  marks = element("div");
  cursor = element("div", { className: "playhead" });
  count = element("span", { className: "count quiet" });
  note = element("span", { className: "about one-line quiet" });
  listed = element("div", { className: "listed", hidden: true }); // frames the rows that the legend has in view
  hint = element("p", { className: "problem hint", role: "status" });
  side = element("div", { className: "side" });

  // `onBuild` is called when its lines have changed.
  constructor(subject, sources, onBuild) {
    Object.assign(this, { subject, sources, onBuild });
    const { name, width } = subject;
    this.box = element("input", {
      type: "text", value: width > 1 ? (Plot.boxTexts.get(name) ?? "") : "", hidden: width === 1,
      placeholder: "show only…", spellcheck: false, autocapitalize: "off",
      ariaLabel: `Which numbers of ${name}`, title: "Which to show, such as 0-3, -1, 4:8 or part of a name",
      oninput: () => this.choose(this.box.value),
    });
    const title = element("div", { className: "title" }, element("h3", { className: "one-line", title: name }, name), this.count, this.note);
    this.over.append(this.listed, this.marks, this.cursor);
    this.area.append(this.over);
    this.node = element("div", { className: "plot" }, title, this.box, this.hint, this.area, this.side);
    frameView.listen(this.over);
    this.over.onmousemove = (event) => this.legend.point(this.lineAt(event));
    this.over.onmouseleave = () => this.legend.point(null);
    this.observer = new ResizeObserver(() => this.redraw());
    this.build();
  }

  choose(text) {
    Plot.boxTexts.set(this.subject.name, text);
    this.box.value = text;
    this.build();
  }

  // Brings one number into view, whatever the box said.
  reveal(source, entry, index) {
    const find = () => this.lines.find((line) => line.source === source && line.entry === entry && line.index === index);
    if (!find()) this.choose("");
    if (!find()) this.choose(String(this.subject.columnOf(entry, index)));
    this.legend.pin(find());
    this.legend.point(find());
    this.node.scrollIntoView({ block: "nearest" });
    find().node.scrollIntoView({ block: "nearest" });
  }

  build() {
    const { subject } = this, { columns, hint } = chosenColumns(this.box.value, subject);
    this.close();
    this.columns = columns;
    this.isHeat = !subject.isMapping && columns.length > (frameView.isShared ? DASHES.length : MAX_LINES);
    this.isFlag = subject.entries.every((entry) => entry.kind === "b1");
    this.lines = this.sources.flatMap((source, part) => this.linesOf(source, part));
    this.legend = new Legend(this.lines, {
      isSorted: subject.isMapping, hasMore: columns.length > MAX_LISTED, onPoint: (line) => this.emphasize(line),
      onUpdate: () => this.describeLegend(),
    });
    this.side.replaceChildren(this.legend.node);
    setText(this.hint, hint ?? "");
    this.box.ariaInvalid = Boolean(hint);
    const part = columns.length < subject.width ? `${columns.length} of ` : "";
    setText(this.count, subject.width > 1 ? part + subject.width.toLocaleString("en") : "");
    this.node.classList.toggle("heat", this.isHeat);
    this.node.classList.toggle("flags", this.isFlag);
    this.node.style.setProperty("--rows", this.legend.rows);
    this.observer.observe(this.area); // which draws it, once it has a size
    this.onBuild();
  }

  // Says what its numbers are, where they are not simply all those of this frame.
  describeLegend() {
    const { legend, lines } = this, [first, last] = legend.inView;
    const before = lines.some((line) => line.isFromBefore) ? "that led to this frame" : "";
    const listed = legend.scrolls ? `${first + 1}–${last + 1} listed, scroll for more` : "";
    setText(this.note, [before, listed].filter(Boolean).join(" · "));
    this.listed.hidden = !(this.isHeat && legend.scrolls);
    const count = this.bands().length * this.columns.length;
    Object.assign(this.listed.style, { top: `${(100 * first) / count}%`, height: `${(100 * (last + 1 - first)) / count}%` });
  }

  linesOf(source, part) {
    const { subject } = this;
    return this.columns.slice(0, MAX_LISTED).flatMap((column, order) => {
      const { entry, index } = subject.locate(source, column);
      if (!entry?.values || index >= entry.width) return [];
      const label = subject.isMapping ? subject.label(column) : entry.label(index) || entry.name.split("/").at(-1);
      return [{ source, part, entry, index, column, label, ...this.styleOf(source, part, column, order) }];
    });
  }

  // Clips differ by colour and elements by dashes, except in a mapping, which has too many.
  styleOf(source, part, column, order) {
    if (this.isHeat) return { colour: null, dash: [] };
    if (this.subject.isMapping) return { colour: LINE_COLOURS[column] ?? runColour(column), dash: DASHES[part] };
    return frameView.isShared ? { colour: source.colour, dash: DASHES[order] } : { colour: LINE_COLOURS[order], dash: [] };
  }

  makeChart(size) {
    const xs = upTo(frameView.frames), drawn = this.isHeat ? [] : this.lines;
    const data = drawn.map((line) => this.series(line, xs));
    const series = drawn.map(({ colour, dash }, order) => {
      const lone = loneIndices(data[order]);
      return {
        stroke: colour, dash, width: xs.length > 2000 ? 1 / devicePixelRatio : 1.5, // a hairline is far quicker
        points: { show: false, size: 4, fill: colour, filter: () => lone },
      };
    });
    const hooks = this.isHeat ? this.heatHooks() : { drawClear: [(chart) => this.drawGrid(chart)], draw: [(chart) => this.drawTicks(chart)] };
    const range = (_, low, high) => (this.isFlag ? [-0.2, 1.2] : valueRange(low, high));
    return new uPlot({
      ...size, padding: [0, 0, 0, 0], legend: { show: false }, cursor: { show: false }, select: { show: false },
      scales: { x: { time: false, range: () => frameView.span }, y: { range } },
      axes: [{ show: false }, { show: false }],
      series: [{}, ...(this.isHeat ? [{ show: false }] : series)],
      hooks,
    }, [xs, ...(this.isHeat ? [xs] : data)], this.area);
  }

  series({ entry, source, index }, xs) {
    return xs.map((x) => {
      const start = entry.start(frameView.rowAt(source, x), source.cell), value = entry.values[start + index];
      return start >= 0 && Number.isFinite(value) ? value : null;
    });
  }

  // Each clip that has the entry, which is a band of a heat strip.
  bands() {
    return [...groupedBy(this.lines, (line) => line.source).values()].map(([first]) => first);
  }

  heatHooks() {
    const bands = this.bands(), ranges = heatRanges(bands, this.columns);
    return { draw: [(chart) => drawHeat(chart, bands, this.columns, ranges)] };
  }

  // uPlot's own axis ends at 1e32, and would take width from the lines.
  ticks(chart) {
    const { min, max } = chart.scales.y;
    if (this.isFlag || min == null) return [];
    const room = Math.max(2, Math.floor(chart.height / TICK_SPACING));
    const choices = upTo(5).map((more) => roundTicks(min, max, room + more));
    const { step, ticks } = choices.find(({ ticks }) => ticks.length > 1) ?? choices[0];
    return ticks.map((value) => ({ y: Math.round(chart.valToPos(value, "y", true)), text: tickText(value, step) }));
  }

  drawGrid(chart) {
    const { ctx: context, bbox: box } = chart;
    context.save();
    for (const { y, text } of this.ticks(chart)) {
      context.fillStyle = text === "0" ? "#8888" : "#8883";
      context.fillRect(0, y, box.width, Math.round(devicePixelRatio));
    }
    context.restore();
  }

  drawTicks(chart) {
    const { ctx: context, bbox: box } = chart, style = getComputedStyle(this.area), unit = devicePixelRatio;
    context.save();
    Object.assign(context, { font: `${10 * unit}px ${style.fontFamily}`, textAlign: "left", textBaseline: "middle" });
    for (const { y, text } of this.ticks(chart)) {
      const middle = clamp(y, 6 * unit, box.height - 6 * unit);
      Object.assign(context, { fillStyle: style.backgroundColor, globalAlpha: 0.8 }); // a line still shows through
      context.fillRect(0, middle - 6 * unit, context.measureText(text).width + 5 * unit, 11 * unit);
      Object.assign(context, { fillStyle: style.color, globalAlpha: 1 });
      context.fillText(text, 3 * unit, middle);
    }
    context.restore();
  }

  // The line or the row under the pointer.
  lineAt({ clientX, clientY }) {
    if (!this.chart) return null;
    const { left, top, width, height } = this.over.getBoundingClientRect();
    if (this.isHeat) {
      const bands = this.bands(), down = clamp((clientY - top) / height, 0, 0.9999) * bands.length;
      const { source } = bands[Math.floor(down)], column = this.columns[Math.floor((down % 1) * this.columns.length)];
      return this.lines.find((line) => line.source === source && line.column === column);
    }
    const frame = frameView.first + Math.floor(((clientX - left) / width) * frameView.count);
    const distances = this.lines.map((_, order) => {
      const value = this.chart.data[order + 1][frame];
      return value == null ? Infinity : Math.abs(this.chart.valToPos(value, "y") - (clientY - top));
    });
    return this.lines[distances.indexOf(Math.min(POINTING_PIXELS, ...distances))];
  }

  emphasize(line) {
    if (this.isHeat || !this.chart) return;
    this.lines.forEach((other, order) => (this.chart.series[order + 1].alpha = !line || other === line ? 1 : 0.15));
    this.chart.redraw(false);
  }

  placeMarks() {
    const bad = this.sources.flatMap((source) => {
      const entries = new Set(this.lines.filter((line) => line.source === source).map((line) => line.entry));
      const [first] = [...entries].map((entry) => entry.firstBad(source.cell)).filter(Boolean).sort((a, b) => a.frame - b.frame);
      return first ? [frameView.mark("bad", source, first.frame, first.text)] : [];
    });
    this.marks.replaceChildren(...frameView.eventMarks(false), ...bad);
  }

  follow(frame, isPlaying) {
    if (frame !== this.frame) frameView.put(this.cursor, frame);
    this.frame = frame;
    this.legend.follow(frame, isPlaying);
  }

  redraw() {
    const size = { width: this.area.clientWidth, height: this.area.clientHeight };
    if (!size.width) return; // folded away
    this.frame = null;
    this.placeMarks();
    if (!this.chart) {
      this.chart = this.makeChart(size);
      return;
    }
    this.chart.batch((chart) => {
      chart.setSize(size);
      chart.setScale("x", { min: frameView.span[0], max: frameView.span[1] });
    });
  }

  close() {
    this.observer.disconnect();
    this.chart?.destroy();
    this.chart = null;
  }
}
