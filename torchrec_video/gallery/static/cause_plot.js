// The steps between one cause's events: bars for one recorder, and lines for several.

const CAUSE_MARGINS = { top: 7, right: 6, bottom: 25 };
const NO_EVENT_GAP = 14; // between the scale's top and the level of the stretches that have no event
const ROUND_TOPS = [1, 1.5, 2, 3, 4, 5, 6, 8, 10];
const MOST_RUNS_IN_TITLE = 6, MOST_RUNS_IN_TIP = 12;

class CausePlot {
  cursor = null; // the index of the stretch that the tip describes

  constructor(name, onPick) {
    this.name = name;
    this.onPick = onPick;
    this.button = element("button", { className: "cause-title", onclick: () => onPick(name, null) });
    this.svg = svgElement("svg", { tabindex: 0, role: "application" });
    this.svg.ariaLabel = `The steps between events of ${name}. The arrow keys choose a stretch, and Enter shows its clips.`;
    this.node = element("div", { className: "cause-plot" }, this.button, this.svg);
    this.svg.onpointermove = (event) => this.point(this.indexAt(event));
    this.svg.onpointerleave = this.svg.onblur = () => this.point(null);
    this.svg.onclick = (event) => {
      this.point(null); // the tip would cover what the click shows
      this.pick(this.indexAt(event));
    };
    this.svg.onkeydown = (event) => this.press(event);
  }

  // `recorders` have their counts, colour and label. `clipSteps` are those of this cause's clips.
  set({ title, colour, recorders, stretches, clipSteps, hasRuns }) {
    Object.assign(this, { stretches, hasRuns });
    this.series = recorders.map((recorder) => ({ ...recorder, totals: stretches.totals(recorder.counts, this.name) }));
    this.clips = new Array(stretches.count).fill(0);
    for (const index of clipSteps.map((step) => stretches.indexOf(step))) {
      if (index >= 0 && index < stretches.count) this.clips[index]++;
    }
    this.node.style.setProperty("--cause", colour);
    this.setTitle(title);
  }

  setTitle(title) {
    const wholes = this.series.map((series) => ({ ...series, total: totalIn(series.counts, this.name, null) }));
    const lines = wholes.map(({ counts, total }) => `${this.hasRuns ? counts.recorder : this.name}: ${totalText(total)}`);
    this.button.title = [...lines, "Show all its clips"].join("\n");
    this.button.ariaPressed = address.get("cause") === this.name;
    let figures = wholes.map(({ colour, total }) =>
      element("span", {}, this.hasRuns ? colourDot(colour) : null, total.events ? `1 in ${betweenText(total)}` : "no event"));
    if (wholes.length > MOST_RUNS_IN_TITLE) figures = [`${wholes.length} runs`];
    const parts = [
      element("i", { className: "cause-mark" }),
      element("b", { className: "one-line" }, title),
      element("span", { className: "cause-figures quiet" }, ...figures),
    ];
    // Replacing the part that the mouse has pressed would lose its click.
    if (!parts.every((part, index) => part.isEqualNode(this.button.children[index]))) this.button.replaceChildren(...parts);
  }

  draw() {
    const { width, height } = this.svg.getBoundingClientRect(), { stretches } = this;
    // Null where a run has no steps, and infinite where it has no event.
    const values = this.series.map(({ totals }) => totals.map((total) => (total?.exposure ? stepsBetween(total) : null)));
    this.floor = height - CAUSE_MARGINS.bottom;
    const y = this.valueAxis(values.flat());
    const left = 7 + 6.5 * Math.max(3, ...y.ticks.map((tick) => tick.text.length)), right = width - CAUSE_MARGINS.right;
    this.x = axis(stretches.span, left, right, 85, 1);
    const steps = address.get("cause") === this.name && pickedSteps();
    this.band = svgElement("rect", { class: "cause-cursor", height: this.floor + 10, rx: 3 });
    this.svg.replaceChildren(
      ...(steps ? [this.pickedBand(steps, left, right)] : []),
      this.band,
      ...y.ticks.flatMap(({ at, text, kind }) => [
        svgElement("rect", { class: `cause-grid ${kind}`, x: left, y: Math.round(at), width: right - left, height: 1 }),
        svgElement("text", { class: kind, x: left - 5, y: at + 4, "text-anchor": "end" }, text),
      ]),
      ...this.x.ticks.map(({ at, text }) =>
        svgElement("text", { x: Math.min(at, width - 3.3 * text.length), y: height - 3, "text-anchor": "middle" }, text)),
      ...(this.hasRuns ? values.flatMap((own, index) => this.line(own, y, this.series[index])) : this.bars(values[0], y, steps)),
      ...this.restartMarks(),
      ...this.clipMarks(),
    );
    this.point(this.cursor === null ? null : Math.min(this.cursor, stretches.count - 1));
  }

  // From 0 to a round number, which is named, because each plot has a scale of its own. No event
  // at all is better than any number, so it has a level above them.
  valueAxis(values) {
    const highest = Math.max(1, ...values.filter(Number.isFinite)), hasNone = values.includes(Infinity);
    const power = 10 ** Math.floor(Math.log10(highest));
    const top = power * ROUND_TOPS.find((factor) => factor * power >= highest * (1 - 1e-9));
    const room = this.floor - CAUSE_MARGINS.top - (hasNone ? NO_EVENT_GAP : 0);
    const place = (value) => (value === Infinity ? CAUSE_MARGINS.top : this.floor - (value / top) * room);
    const format = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
    const ticks = (room > 60 ? [0, top / 2, top] : [0, top]).map((value) => ({ at: place(value), text: format.format(value), kind: "" }));
    if (hasNone) ticks.push({ at: place(Infinity), text: "none", kind: "no-event" });
    return { place, ticks };
  }

  // Its pixels, as far as it is counted. So the few steps of a young stretch look like little.
  boxOf(index) {
    const { first, last } = this.stretches.steps(index), x = this.x.place(first);
    return { x, width: Math.max(3, this.x.place(Math.min(last, this.stretches.lastCounted) + 1) - x) };
  }

  middleOf(index) {
    const { x, width } = this.boxOf(index);
    return x + width / 2;
  }

  pickedBand({ first, last }, left, right) {
    const [from, to] = [first, last + 1].map((step) => clamp(this.x.place(step), left, right));
    return svgElement("rect", { class: "cause-picked", x: from, width: Math.max(0, to - from), height: this.floor + 10, rx: 3 });
  }

  bars(values, y, steps) {
    return values.flatMap((value, index) => {
      if (value === null) return [];
      const { first, last } = this.stretches.steps(index), slot = this.boxOf(index).width;
      const width = slot - clamp(slot / 5, 1, 5);
      const height = Math.max(1.5, this.floor - y.place(value)); // the worst stretch still shows
      const box = { x: this.middleOf(index) - width / 2, y: this.floor - height, width, height };
      const bar = svgElement("rect", { class: "cause-bar", rx: Math.min(2, width / 4), ...box });
      bar.classList.toggle("no-event", value === Infinity);
      bar.classList.toggle("faint", Boolean(steps) && (last < steps.first || first > steps.last));
      return [bar];
    });
  }

  line(values, y, { colour, counts }) {
    const points = values.flatMap((value, index) => (value === null ? [] : [[this.middleOf(index), y.place(value)]]));
    if (!points.length) return [];
    const [cx, cy] = points.at(-1), line = svgElement("polyline", { class: "cause-line", points: points.join(" "), stroke: colour });
    line.classList.toggle("other-unit", !counts.hasEnvSteps && this.series.some((other) => other.counts.hasEnvSteps));
    return [line, svgElement("circle", { cx, cy, r: 2.5, fill: colour })];
  }

  restartMarks() {
    return this.series.flatMap(({ counts, colour }) => counts.starts.slice(1).map(({ first }) => {
      const x = this.x.place(first), stroke = this.hasRuns ? colour : "var(--text)";
      return svgElement("line", { class: "cause-restart", x1: x, x2: x, y1: 0, y2: this.floor + 9, style: `stroke: ${stroke}` });
    }));
  }

  clipMarks() {
    const r = this.stretches.count > 40 ? 1.6 : 2.2;
    return this.clips.flatMap((count, index) =>
      (count ? [svgElement("circle", { class: "cause-clips", cx: this.middleOf(index), cy: this.floor + 6, r })] : []));
  }

  indexAt(event) {
    const x = event.clientX - this.svg.getBoundingClientRect().left;
    return clamp(countWhile(this.stretches.edges, (edge) => this.x.place(edge) <= x) - 1, 0, this.stretches.count - 1);
  }

  pick(index) {
    if (index !== null) this.onPick(this.name, this.stretches.steps(index));
  }

  press(event) {
    const last = this.stretches.count - 1;
    const moveTo = (index) => () => this.point(clamp(index, 0, last));
    const pick = () => this.pick(this.cursor);
    onKey(event, {
      ArrowLeft: moveTo((this.cursor ?? last + 1) - 1), ArrowRight: moveTo((this.cursor ?? -1) + 1),
      Home: moveTo(0), End: moveTo(last), Enter: pick, " ": pick, Escape: () => this.onPick("", null),
    });
  }

  point(index) {
    const tip = $("cause-tip");
    if (index === null && this.cursor !== null) tip.hidden = true;
    this.cursor = index;
    this.band.style.display = index === null ? "none" : "";
    if (index === null) return;
    for (const [name, value] of Object.entries(this.boxOf(index))) this.band.setAttribute(name, value);
    const steps = this.stretches.steps(index);
    const hasRestart = this.series.some(({ counts }) => counts.starts.slice(1).some(({ first }) => isAmongSteps(first, steps)));
    const clips = this.clips[index] ? counted(this.clips[index], "clip") : "no clip";
    tip.replaceChildren(
      element("div", { className: this.hasRuns ? "cause-rows with-runs" : "cause-rows" }, ...this.tipRows(index)),
      element("div", { className: "quiet" }, `steps ${stepsText(steps)}${hasRestart ? " · restart" : ""} · ${clips}`),
    );
    tip.hidden = false;
    const box = this.svg.getBoundingClientRect(), around = $("causes").getBoundingClientRect();
    const left = box.left - around.left + this.middleOf(index) - tip.offsetWidth / 2;
    tip.style.left = `${clamp(left, 0, around.width - tip.offsetWidth)}px`;
    tip.style.top = `${box.bottom - around.top}px`;
  }

  // The cells of a row for each run, the highest first.
  tipRows(index) {
    const rows = this.series.map((series) => ({ series, total: series.totals[index] })).filter(({ total }) => total)
      .sort((a, b) => stepsBetween(b.total) - stepsBetween(a.total) || 0);
    const cells = rows.slice(0, MOST_RUNS_IN_TIP).flatMap(({ series, total }) => [
      ...(this.hasRuns ? [recorderKey(series)] : []),
      element("b", {}, total.events ? `1 in ${betweenText(total)} ${total.unit}s` : "no event"),
      element("span", { className: "quiet" }, total.events ? counted(total.events, "event") : `in ${counted(total.exposure, total.unit)}`),
    ]);
    if (rows.length > MOST_RUNS_IN_TIP) cells.push(element("span", { className: "quiet" }, `and ${rows.length - MOST_RUNS_IN_TIP} more`));
    return cells;
  }
}
