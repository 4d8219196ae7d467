// What goes wrong: a plot for each cause, from the counts, and the stretch that is picked in one.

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
    for (const clip of this.names.length ? library.clips.values() : []) {
      const step = clip.event != null && isChosen(clip) ? countedStep(clip) : undefined;
      if (step !== undefined) this.clipSteps.get(countedName(clip))?.push(step);
    }
    $("causes").hidden = !this.recorders.length;
    $("causes").classList.toggle("has-none", !this.names.length);
    $("causes").style.setProperty("--share", Math.min(this.names.length, 3));
    setText($("causes-hint"), this.hint());
    this.describePicked();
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

  // Cards then have other steps than the plots.
  get hasOtherSteps() {
    return this.recorders.some(({ counts }) => counts.clock);
  },

  hint() {
    if (!this.names.length) {
      const episodes = addedUp(this.recorders.flatMap(({ counts }) => counts.episodes));
      return `No event so far, in ${counted(episodes, "ended episode")}`;
    }
    return `Events per 100 ended episodes, by ${this.hasOtherSteps ? "the recorder's own " : ""}step`;
  },

  // It needs its width, so it comes after the other chart has taken or left its room.
  draw() {
    const grid = $("cause-plots"), width = grid.clientWidth;
    const fitting = Math.max(1, Math.floor(width / (width < 500 ? CAUSE_WIDTH_ON_PHONE : CAUSE_WIDTH)));
    const room = fitting * CAUSE_ROWS, picked = address.get("cause");
    const names = this.names.filter((name, index) => this.showsAll || index < room || name === picked);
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
    for (const plot of this.plots.values()) plot.draw(this.recorders.length > 1);
  },

  fill(name, order) {
    if (!this.plots.has(name)) this.plots.set(name, new CausePlot(name, (...choice) => this.pick(...choice)));
    const plot = this.plots.get(name), there = $("cause-plots").children[order];
    if (there !== plot.node) $("cause-plots").insertBefore(plot.node, there);
    plot.set({
      title: shortCause(name, this.names), colour: this.colours.get(name), stretches: this.stretches,
      recorders: this.recordersOf(name), clipSteps: this.clipSteps.get(name),
    });
  },

  recordersOf(name) {
    return this.recorders.filter(({ counts }) => mayCount(counts, name));
  },

  // The same choice again undoes it.
  pick(name, steps) {
    const text = steps ? `${steps.first}-${steps.last}` : "";
    const isSame = address.get("cause") === name && address.get("steps") === text;
    address.set(isSame ? { cause: "", steps: "" } : { cause: name, steps: text, event: "" });
    $("picked").scrollIntoView({ block: "nearest" }); // on a phone the clips are far below
  },

  describePicked() {
    const name = address.get("cause"), steps = pickedSteps();
    const isCounted = this.names.includes(name);
    $("picked").hidden = !(steps || isCounted);
    $("whole-run").hidden = !(steps && name);
    $("nearest-clip").hidden = this.nearestStep() === undefined;
    if ($("picked").hidden) return;
    const where = steps ? `${this.hasOtherSteps ? "the recorder's " : ""}steps ${stepsText(steps)}` : "the whole run";
    const { events, episodes } = countedIn(this.recordersOf(name).map(({ counts }) => counts), name, steps);
    const numbers = `: ${counted(events, "event")} in ${counted(episodes, "ended episode")}`;
    $("picked-text").replaceChildren(element("b", {}, name ? shortCause(name, this.names) : "Clips"), ` in ${where}`, isCounted ? numbers : "");
  },

  // Whatever the other filters say.
  lacksPickedClips() {
    const steps = pickedSteps(), all = this.clipSteps.get(address.get("cause"));
    return Boolean(all) && !all.some((step) => !steps || isAmongSteps(step, steps));
  },

  // That of the cause's nearest clip, if the picked stretch has none.
  nearestStep() {
    const steps = pickedSteps(), all = this.clipSteps.get(address.get("cause"));
    if (!this.lacksPickedClips() || !all.length) return undefined;
    const distance = (step) => Math.max(steps.first - step, step - steps.last);
    return all.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  },
};

// Without its event's name, unless another event has such a cause too.
function shortCause(name, names) {
  const causeOf = (text) => text.slice(text.indexOf("/") + 1);
  return names.some((other) => other !== name && causeOf(other) === causeOf(name)) ? name : causeOf(name);
}

$("whole-run").onclick = () => address.set({ steps: "" });
$("clear-picked").onclick = () => address.set({ cause: "", steps: "" });
$("nearest-clip").onclick = () => {
  const { stretches } = causes;
  causes.pick(address.get("cause"), stretches.steps(stretches.indexOf(causes.nearestStep())));
};
