// What goes wrong: a plot for each cause, from the counts.

const CAUSE_WIDTH = 210, CAUSE_WIDTH_ON_PHONE = 150, CAUSE_ROWS = 2;
const PIXELS_FOR_A_STRETCH = 7, MOST_STRETCHES = 64;

const causes = {
  plots: new Map(), // by their names in the counts
  recorders: [], // those of the chosen runs: { counts, colour, label }
  names: [], // the most frequent first
  colours: new Map(),
  clipSteps: new Map(),
  showsAll: false,
  stretches: null,
  hasOtherSteps: false, // cards then have other steps than the plots

  set(runNames, colours) {
    const run = address.get("run"), isChosen = (item) => !run || item.run === run;
    this.colours = colours;
    this.setRecorders(runNames, isChosen);
    const totals = new Map();
    for (const { counts } of this.recorders) {
      for (const [name, column] of counts.events) totals.set(name, (totals.get(name) ?? 0) + addedUp(column));
    }
    this.names = [...totals.keys()].sort((a, b) => totals.get(b) - totals.get(a) || collator.compare(a, b));
    this.clipSteps = new Map(this.names.map((name) => [name, []]));
    this.hasOtherSteps = false;
    for (const clip of this.names.length ? library.clips.values() : []) {
      const step = clip.event != null && isChosen(clip) ? countedStep(clip) : undefined;
      if (step === undefined) continue;
      this.clipSteps.get(countedName(clip))?.push(step);
      this.hasOtherSteps ||= countedPlace(clip) !== clip.step;
    }
    $("causes").hidden = !this.recorders.length;
    $("causes").classList.toggle("has-none", !this.names.length);
    $("causes").style.setProperty("--share", Math.min(this.names.length, 3));
    setText($("causes-hint"), this.hint());
  },

  // A recorder has its run's colour, unless a run has several. Then they have a legend of their own.
  setRecorders(runNames, isChosen) {
    const all = [...library.counts.values()].sort((a, b) => collator.compare(a.recorder, b.recorder));
    const runs = [...runNames.keys()], isOneForEachRun = new Set(all.map(({ run }) => run)).size === all.length;
    const ownNames = shortNames(all.map(({ recorder }) => recorder));
    this.recorders = all.map((counts, index) => {
      if (isOneForEachRun) return { counts, colour: runColour(runs.indexOf(counts.run)), label: () => runName(counts.run, runNames) };
      return { counts, colour: runColour(index + (runs.length > 1 ? runs.length : 0)), label: () => runName(counts.recorder, ownNames) };
    }).filter(({ counts }) => isChosen(counts));
    const keys = isOneForEachRun || this.recorders.length < 2 ? [] : this.recorders;
    $("recorders").replaceChildren(...keys.map(({ colour, label }) => element("span", {}, colourDot(colour), label())));
    document.body.classList.toggle("has-cause-lines", this.recorders.length > 1);
  },

  hint() {
    const all = this.recorders.map(({ counts }) => counts);
    if (!this.names.length) return `No event so far${all.length === 1 ? `, in ${counted(addedUp(all[0].episodes), "ended episode")}` : ""}`;
    const withEnvSteps = all.filter((counts) => counts.hasEnvSteps).length;
    const sentences = [`${withEnvSteps ? "Env" : "Batch"} steps between events${this.hasOtherSteps ? ", by the recorder's own step" : ""}`];
    sentences.push("Higher is better");
    if (withEnvSteps && withEnvSteps < all.length) sentences.push("A dotted run has only batch steps");
    if (all.some((counts) => counts.starts.length > 1)) sentences.push("Dashes mark a restart");
    return sentences.join(". ");
  },

  // It needs its width, so it comes after the other chart has taken or left its room.
  draw() {
    const grid = $("cause-plots"), width = grid.clientWidth;
    const fitting = Math.max(1, Math.floor(width / (width < 500 ? CAUSE_WIDTH_ON_PHONE : CAUSE_WIDTH)));
    const room = fitting * CAUSE_ROWS, cause = address.get("cause");
    const names = this.names.filter((name, index) => this.showsAll || index < room || name === cause);
    $("more-causes").hidden = this.names.length <= room;
    setText($("more-causes"), this.showsAll ? "Show fewer" : `Show all ${this.names.length} causes`);
    for (const [name, plot] of this.plots) {
      if (names.includes(name)) continue;
      plot.point(null);
      plot.node.remove();
      this.plots.delete(name);
    }
    if (!names.length) return;
    const rows = Math.ceil(names.length / fitting), columns = Math.ceil(names.length / rows);
    grid.style.setProperty("--columns", columns);
    grid.classList.toggle("has-rows", rows > 1);
    const most = clamp(width / columns / PIXELS_FOR_A_STRETCH - 6, FEWEST_STRETCHES, MOST_STRETCHES);
    this.stretches = new Stretches(this.recorders.map(({ counts }) => counts), Math.floor(most));
    names.forEach((name, order) => this.fill(name, order));
    for (const plot of this.plots.values()) plot.draw();
  },

  fill(name, order) {
    if (!this.plots.has(name)) this.plots.set(name, new CausePlot(name, (...choice) => this.pick(...choice)));
    const plot = this.plots.get(name), there = $("cause-plots").children[order];
    if (there !== plot.node) $("cause-plots").insertBefore(plot.node, there);
    plot.set({
      title: shortCause(name, this.names), colour: this.colours.get(name), stretches: this.stretches,
      recorders: this.recordersOf(name), clipSteps: this.clipSteps.get(name), hasRuns: this.recorders.length > 1,
    });
  },

  recordersOf(name) {
    return this.recorders.filter(({ counts }) => mayCount(counts, name));
  },

  // The same choice again undoes it.
  pick(name, steps) {
    const text = steps ? `${steps.first}-${steps.last}` : "";
    const isSame = address.get("cause") === name && address.get("steps") === text && !address.get("groups");
    address.set(isSame ? { cause: "", steps: "" } : { cause: name, steps: text, groups: "", event: "" }, true);
    if ($("factors").hidden) picked.bringIntoView(); // else the answer to a click is right below
  },
};

const recorderKey = ({ colour, label }) => element("span", { className: "run-key" }, colourDot(colour), label());

// Without its event's name, unless another event has such a cause too.
function shortCause(name, names) {
  const causeOf = (text) => text.slice(text.indexOf("/") + 1);
  return names.some((other) => other !== name && causeOf(other) === causeOf(name)) ? name : causeOf(name);
}
