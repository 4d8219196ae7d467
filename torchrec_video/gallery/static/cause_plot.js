// One cause's events per 100 ended episodes: bars for one recorder, and lines for several.

const CAUSE_MARGINS = { top: 7, right: 6, bottom: 25 };
const ROUND_TOPS = [1, 1.5, 2, 3, 4, 5, 6, 8, 10];
const MOST_RUNS_IN_TIP = 12;

class CausePlot {
  cursor = null; // the index of the stretch that the tip describes

  constructor(name, onPick) {
    this.name = name;
    this.onPick = onPick;
    this.button = element("button", { className: "cause-title", onclick: () => onPick(name, null) });
    this.svg = svgElement("svg", { tabindex: 0, role: "application" });
    this.svg.ariaLabel = `${name} by step. The arrow keys choose a stretch, and Enter shows its clips.`;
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
  set({ title, colour, recorders, stretches, clipSteps }) {
    this.stretches = stretches;
    this.series = recorders.map((recorder) => ({
      ...recorder,
      events: stretches.sums(recorder.counts, recorder.counts.events.get(this.name)),
      episodes: stretches.sums(recorder.counts, recorder.counts.episodes),
    }));
    this.clips = new Array(stretches.count).fill(0);
    for (const index of clipSteps.map((step) => stretches.indexOf(step))) {
      if (index >= 0 && index < stretches.count) this.clips[index]++;
    }
    const { events, episodes } = countedIn(recorders.map(({ counts }) => counts), this.name, null);
    this.isRate = episodes > 0;
    let total = counted(events, "event");
    if (!this.isRate) total += ", no episodes";
    else if (recorders.length === 1) total = `${per100Text(events, episodes)} per 100`;
    this.node.style.setProperty("--cause", colour);
    this.button.title = `${this.name}: ${counted(events, "event")} in ${counted(episodes, "ended episode")}. Show all its clips`;
    this.button.ariaPressed = address.get("cause") === this.name;
    // Replacing the part that the mouse has pressed would lose its click.
    if (this.button.textContent !== title + total) {
      this.button.replaceChildren(
        element("i", { className: "cause-mark" }),
        element("b", { className: "one-line" }, title),
        element("span", { className: "quiet" }, total),
      );
    }
  }

  // Null where no episode ended. If none ever did, the events themselves are shown.
  values({ events, episodes }) {
    if (!this.isRate) return events;
    return events.map((count, index) => (episodes[index] ? per100(count, episodes[index]) : null));
  }

  draw(hasLines) {
    const { width, height } = this.svg.getBoundingClientRect(), { stretches } = this;
    const values = this.series.map((series) => this.values(series));
    this.floor = height - CAUSE_MARGINS.bottom;
    const y = this.valueAxis(Math.max(...values.flat()) || 1);
    this.left = 7 + 6.5 * Math.max(3, ...y.ticks.map((tick) => tick.text.length));
    const right = width - CAUSE_MARGINS.right;
    this.slot = (right - this.left) / stretches.slots;
    const x = axis([stretches.start, stretches.steps(stretches.slots).first], this.left, right, 85, 1);
    const picked = address.get("cause") === this.name && pickedSteps();
    this.band = svgElement("rect", { class: "cause-cursor", width: this.slot, height: this.floor + 10, rx: 3 });
    this.svg.replaceChildren(
      ...(picked ? [this.pickedBand(picked, x, right)] : []),
      this.band,
      ...y.ticks.flatMap(({ at, text }) => [
        svgElement("rect", { class: "cause-grid", x: this.left, y: Math.round(at), width: right - this.left, height: 1 }),
        svgElement("text", { x: this.left - 5, y: at + 4, "text-anchor": "end" }, text),
      ]),
      ...x.ticks.map(({ at, text }) =>
        svgElement("text", { x: Math.min(at, width - 3.3 * text.length), y: height - 3, "text-anchor": "middle" }, text)),
      ...(hasLines ? values.flatMap((own, index) => this.line(own, y, this.series[index].colour)) : this.bars(values[0], y, picked)),
      ...this.clipMarks(),
    );
    this.point(this.cursor === null ? null : Math.min(this.cursor, stretches.count - 1));
  }

  // From 0 to a round number, which is named, because each plot has a scale of its own.
  valueAxis(highest) {
    const power = 10 ** Math.floor(Math.log10(highest));
    const top = power * ROUND_TOPS.find((factor) => factor * power >= highest * (1 - 1e-9));
    const place = (value) => this.floor - (value / top) * (this.floor - CAUSE_MARGINS.top);
    const hasMiddle = this.floor > 70 && (this.isRate || top % 2 === 0);
    const format = new Intl.NumberFormat("en", { notation: top < 1e-3 ? "scientific" : "compact", maximumSignificantDigits: 3 });
    const values = hasMiddle ? [0, top / 2, top] : [0, top];
    return { place, ticks: values.map((value) => ({ at: place(value), text: value ? format.format(value) : "0" })) };
  }

  middleOf(index) {
    return this.left + (index + 0.5) * this.slot;
  }

  pickedBand({ first, last }, x, right) {
    const [from, to] = [first, last + 1].map((step) => clamp(x.place(step), this.left, right));
    return svgElement("rect", { class: "cause-picked", x: from, width: Math.max(0, to - from), height: this.floor + 10, rx: 3 });
  }

  bars(values, y, picked) {
    const width = this.slot - clamp(this.slot / 5, 1, 5);
    return values.flatMap((value, index) => {
      if (!value) return [];
      const { first, last } = this.stretches.steps(index);
      const isFaint = picked && (last < picked.first || first > picked.last);
      const height = Math.max(1.5, this.floor - y.place(value)); // one event in a million still shows
      const box = { x: this.middleOf(index) - width / 2, y: this.floor - height, width, height };
      return [svgElement("rect", { class: isFaint ? "cause-bar faint" : "cause-bar", rx: Math.min(2, width / 4), ...box })];
    });
  }

  line(values, y, colour) {
    const points = values.flatMap((value, index) => (value === null ? [] : [[this.middleOf(index), y.place(value)]]));
    if (!points.length) return [];
    const [cx, cy] = points.at(-1);
    return [
      svgElement("polyline", { class: "cause-line", points: points.join(" "), stroke: colour }),
      svgElement("circle", { cx, cy, r: 2.5, fill: colour }),
    ];
  }

  clipMarks() {
    const r = clamp(this.slot / 3, 1.5, 2.2);
    return this.clips.flatMap((count, index) =>
      (count ? [svgElement("circle", { class: "cause-clips", cx: this.middleOf(index), cy: this.floor + 6, r })] : []));
  }

  indexAt(event) {
    const index = Math.floor((event.clientX - this.svg.getBoundingClientRect().left - this.left) / this.slot);
    return clamp(index, 0, this.stretches.count - 1);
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
    this.band.setAttribute("x", this.left + index * this.slot);
    const clips = this.clips[index] ? counted(this.clips[index], "clip") : "no clip";
    tip.replaceChildren(
      element("div", { className: this.series.length > 1 ? "cause-rows with-runs" : "cause-rows" }, ...this.tipRows(index)),
      element("div", { className: "quiet" }, `steps ${stepsText(this.stretches.steps(index))} · ${clips}`),
    );
    tip.hidden = false;
    const box = this.svg.getBoundingClientRect(), around = $("causes").getBoundingClientRect();
    const left = box.left - around.left + this.middleOf(index) - tip.offsetWidth / 2;
    tip.style.left = `${clamp(left, 0, around.width - tip.offsetWidth)}px`;
    tip.style.top = `${box.bottom - around.top}px`;
  }

  // The cells of a row for each run, the highest first.
  tipRows(index) {
    const hasRuns = this.series.length > 1;
    const rows = this.series.map((series) => ({ ...series, events: series.events[index], episodes: series.episodes[index] }))
      .filter(({ events }) => events !== null)
      .sort((a, b) => b.events / (b.episodes || 1) - a.events / (a.episodes || 1));
    const cells = rows.slice(0, MOST_RUNS_IN_TIP).flatMap(({ events, episodes, colour, label }) => {
      const among = `${valueText(events)} in ${hasRuns ? valueText(episodes) : counted(episodes, "episode")}`;
      return [
        ...(hasRuns ? [element("span", { className: "run-key" }, colourDot(colour), label())] : []),
        element("b", {}, episodes ? `${per100Text(events, episodes)} per 100` : counted(events, "event")),
        element("span", { className: "quiet" }, episodes ? among : "no episode ended"),
      ];
    });
    if (rows.length > MOST_RUNS_IN_TIP) cells.push(element("span", { className: "quiet" }, `and ${rows.length - MOST_RUNS_IN_TIP} more`));
    return cells;
  }
}
