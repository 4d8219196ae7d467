// Where it happens: the factors of one cause, ranked, and two of them against each other.

const FACTOR_WIDTH = 215, MOST_RUNS_WITH_FACTORS = 4;
const USUAL_PAIR = JSON.stringify(["level", "terrain"]);
const pairKey = (names) => JSON.stringify([...names].sort());

const factorsPanel = {
  cause: undefined, // the picked one, or else the most frequent
  runs: [], // a CauseRates for each recorder that has a table of episodes
  clips: [],
  perSteps: 1000,
  showsAll: false,

  // It follows `causes`, which has the chosen runs.
  set() {
    this.cause = address.get("cause") || causes.names[0];
    const recorders = causes.names.includes(this.cause) ? causes.recordersOf(this.cause) : [];
    this.runs = recorders.filter(({ counts }) => counts.factors).map((recorder) => new CauseRates(recorder, this.cause));
    this.clips = [...library.clips.values()].filter((clip) => clip.factors.size && countedName(clip) === this.cause);
    // Its rates are not those of a picked stretch, and it would stand between that and its clips.
    $("factors").hidden = !this.runs.length || Boolean(pickedSteps());
    if ($("factors").hidden) return;
    this.perSteps = this.runs.some(({ overall }) => overall >= 1e-4) ? 1000 : 1e6;
    const [{ part }] = this.runs, hasRuns = this.runs.length > 1;
    $("factors").classList.toggle("has-runs", hasRuns);
    $("factors").style.setProperty("--cause", causes.colours.get(this.cause));
    setText($("factors-title"), `Where ${shortCause(this.cause, causes.names)} happens`);
    const where = hasRuns ? part.text : `${part.text} (steps ${stepsText(part)})`;
    setText($("factors-hint"), `Events per ${counted(this.perSteps, "env step")} with 95% intervals, in ${where}`);
  },

  // It needs its width, which says how many factors fit.
  draw() {
    if ($("factors").hidden) return;
    const runs = this.runs.slice(0, this.showsAll ? Infinity : MOST_RUNS_WITH_FACTORS), pair = this.choosePair(runs);
    const fitting = Math.max(2, Math.floor($("factor-lists").clientWidth / runs.length / FACTOR_WIDTH));
    const most = Math.max(...this.runs.map(({ factors }) => factors.length));
    const all = this.runs.length > MOST_RUNS_WITH_FACTORS ? "runs and factors" : counted(most, "factor");
    $("more-factors").hidden = most <= fitting && this.runs.length <= MOST_RUNS_WITH_FACTORS;
    setText($("more-factors"), this.showsAll ? "Show fewer" : `Show all ${all}`);

    // Building them anew would lose a click that has begun, and a grid's scrolling.
    const data = runs.map(({ recorder }) => [recorder.counts.recorder, recorder.colour, recorder.counts.factors]);
    const signature = JSON.stringify([this.cause, this.showsAll, fitting, pair, causes.recorders.length, this.clips.map(({ id }) => id), data]);
    const buttons = () => [...$("factors").querySelectorAll("[data-groups]")];
    if (signature !== this.signature) {
      this.signature = signature;
      const focused = document.activeElement?.dataset.groups;
      this.build(runs, this.showsAll ? Infinity : fitting, pair);
      if (focused) buttons().find(({ dataset }) => dataset.groups === focused)?.focus({ preventScroll: true });
    }
    for (const button of buttons()) button.ariaPressed = button.dataset.groups === address.get("groups");
  },

  // Fills the menu, and returns the key of the pair to show, if there is any.
  choosePair(runs) {
    const options = new Map(runs.flatMap(({ pairs }) => pairs).map(({ names }) => [pairKey(names), names.join(" by ")]));
    const strongest = runs.map(({ factors }) => pairKey(factors.slice(0, 2).map(({ name }) => name)));
    const key = [address.get("pair"), USUAL_PAIR, ...strongest, ...options.keys()].find((key) => options.has(key));
    $("factor-pair").hidden = !key;
    if (key) setOptions($("pair"), [...options], key);
    return key;
  },

  // Runs share their scales, so that they can be compared by eye.
  build(runs, count, key) {
    const short = shortCause(this.cause, causes.names);
    const view = {
      clips: this.clips, perSteps: this.perSteps, showsAll: this.showsAll, onPick: (rate) => this.pick(rate),
      shorten: (sentence) => short + sentence.slice(this.cause.length), // each begins with the cause's whole name
    };
    const overall = Math.max(...runs.map((run) => run.overall));
    const ratesBy = (name) => runs.flatMap(({ factors }) => factors.find((factor) => factor.name === name)?.rates ?? []);
    $("factor-lists").replaceChildren(...runs.map((run) => {
      const bars = run.factors.slice(0, count).map((factor) => factorBars(factor, barsTop(ratesBy(factor.name), overall), view));
      const why = run.hasEvents ? "No factor varies" : `No ${short}`;
      const list = bars.length ? element("div", { className: "factor-list" }, ...bars) : element("p", {}, `${why} in ${run.part.text}.`);
      return this.column(run, list);
    }));
    const pairs = runs.map((run) => ({ run, pair: run.pairs.find(({ names }) => pairKey(names) === key) }));
    // Where nothing stands out, no cell has the full colour.
    const top = Math.max(3 * overall, ...pairs.flatMap(({ pair }) => pair?.rows.flat() ?? []).map(trustedRate));
    $("factor-grids").replaceChildren(...pairs.filter(({ run }) => run.pairs.length).map(({ run, pair }) =>
      this.column(run, pair ? factorGrid(pair, top, view) : element("p", { className: "quiet" }, "These two are not among this run's first factors."))));
  },

  column({ recorder, part }, content) {
    if (causes.recorders.length === 1) return element("div", { className: "factor-run" }, content);
    const steps = element("span", { className: "quiet" }, `steps ${stepsText(part)}`);
    const heading = element("div", { className: "factor-run-name" }, recorderKey(recorder), steps);
    return element("div", { className: "factor-run", style: `--cause: ${recorder.colour}` }, heading, content);
  },

  // The same choice again undoes it. Clips are few, so those of the whole run are shown.
  pick(rate) {
    const groups = groupsAddress(rate);
    address.set(address.get("groups") === groups ? { groups: "" } : { cause: this.cause, groups, steps: "", event: "" }, true);
    picked.bringIntoView();
  },
};

$("pair").onchange = () => address.set({ pair: $("pair").value });
