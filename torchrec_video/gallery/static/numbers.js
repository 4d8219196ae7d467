// The panel under the player: which entries and which env are plotted.

const MAX_SHOWN_AT_FIRST = 8, MAX_UNASKED_VALUES = 2 ** 24;
const BUILT_IN = ["reward", "return", "episode_step", "terminated", "truncated"];
const isState = (name) => name === "state" || name.startsWith("state/");
const isUnasked = (entry) => !isState(entry.name) && entry.frames * entry.cells * entry.width <= MAX_UNASKED_VALUES;

const numbers = {
  sources: [], // the numbers of each clip that has some
  plots: new Map(),
  chosen: new Map(), // name -> whether to show it. It outlasts the clip, as `view.columns` does.
  problems: [],
  view: {
    columns: new Map(),
    rowAt(source, frame) { return Math.floor((frame * source.clip.fps) / this.fps + 1e-4); },
    frameOf(source, row) { return Math.ceil((row * this.fps) / source.clip.fps - 1e-4); },
    onSeek: () => {},
    onZoom: (span) => numbers.zoom(span),
  },

  // Called again as the clips change, since one in progress gets its numbers when it ends.
  async show(clips) {
    const having = clips.filter((clip) => clip.hasNumbers && !isGrowing(clip));
    const signature = having.map((clip) => `${clip.id} ${clip.file}`).join();
    if (signature === this.signature) return;
    this.close();
    this.signature = signature;
    $("numbers").hidden = !having.length;
    if (!having.length) return;
    setText($("numbers-problem"), "Loading the numbers");
    const turn = (this.turn = {}), problems = [];
    const sources = await Promise.all(having.map((clip) => loadNumbers(clip).then(
      (source) => ({ ...source, colour: COLOURS[clips.indexOf(clip)] }),
      (error) => void problems.push(`No numbers for ${fileName(clip)}. ${error.message}`),
    )));
    if (turn !== this.turn) return;
    Object.assign(this, { sources: sources.filter(Boolean), problems });
    const { view } = this;
    Object.assign(view, { fps: Math.max(...clips.map((clip) => clip.fps)), isShared: clips.length > 1 });
    view.frames = Math.max(1, ...this.sources.map((source) => view.frameOf(source, source.frames)));
    this.zoom();
    this.makeControls();
    await this.arrange();
    // The first NaN may be in an entry that is not shown.
    await Promise.all(this.entries().filter(isUnasked).map((entry) => entry.load()));
    if (turn === this.turn) this.report();
  },

  entries() {
    return this.sources.flatMap((source) => [...source.entries.values()]);
  },

  names() {
    const rank = (name) => (isState(name) ? 9 : BUILT_IN.indexOf(name));
    return [...new Set(this.entries().map(({ name }) => name))].sort((a, b) => rank(a) - rank(b));
  },

  shownNames() {
    const own = this.entries().filter((entry) => isUnasked(entry) && !entry.problem && !BUILT_IN.includes(entry.name));
    const usual = [...[...new Set(own.map(({ name }) => name))].slice(0, MAX_SHOWN_AT_FIRST - 2), "reward", "return"];
    return this.names().filter((name) => this.chosen.get(name) ?? usual.includes(name));
  },

  makeControls() {
    this.boxes = new Map(this.names().map((name) => [name, element("input", {
      type: "checkbox", onchange: ({ target }) => (this.chosen.set(name, target.checked), this.arrange()),
    })]));
    $("entries").replaceChildren(...[...this.boxes].map(([name, box]) =>
      element("label", { className: "one-line", title: name }, box, name)));
    $("sources").replaceChildren(...this.sources.flatMap((source) => {
      const dot = () => (this.view.isShared ? colourDot(source.colour) : null);
      source.menu = element("select", { ariaLabel: "Env", onchange: () => this.chooseCell(source, source.menu.selectedIndex) },
        ...source.envs.map((env) => new Option(`env ${env}`)));
      const csv = element("button", { className: "csv", title: `Download the numbers of ${fileName(source.clip)}` }, dot(), "CSV");
      csv.onclick = async () => {
        csv.disabled = true;
        const entries = this.names().filter((name) => !isState(name) || this.chosen.get(name))
          .map((name) => source.entries.get(name)).filter(Boolean);
        await Promise.all(entries.map((entry) => entry.load()));
        await downloadCsv(source, entries.filter((entry) => entry.values));
        csv.disabled = false;
        this.report();
      };
      return source.isGrid ? [source.menu, csv] : [csv];
    }));
  },

  async arrange() {
    const { turn } = this, wanted = this.shownNames();
    for (const [name, box] of this.boxes) box.checked = wanted.includes(name);
    await Promise.all(this.entries().filter(({ name }) => wanted.includes(name)).map((entry) => entry.load()));
    if (turn !== this.turn || `${wanted}` !== `${this.shownNames()}`) return;
    for (const [name, plot] of this.plots) {
      if (!wanted.includes(name)) plot.close(), plot.node.remove(), this.plots.delete(name);
    }
    let before = null;
    for (const name of wanted) {
      const parts = this.sources.map((source) => ({ source, entry: source.entries.get(name) })).filter(({ entry }) => entry?.values);
      if (!parts.length) continue;
      if (!this.plots.has(name)) {
        const plot = new Plot(name, parts, this.view);
        this.plots.set(name, plot);
        if (before) before.after(plot.node);
        else $("plots").prepend(plot.node);
      }
      before = this.plots.get(name).node;
    }
    this.report();
    for (const plot of this.plots.values()) if (!plot.chart) plot.build();
  },

  chooseCell(source, cell) {
    if (source.cell === cell) return;
    source.menu.selectedIndex = source.cell = cell;
    this.rebuild();
  },

  rebuild() {
    for (const plot of this.plots.values()) plot.build();
  },

  // What could not be read, and the first NaN or infinity in any env of any clip.
  report() {
    const unread = this.entries().filter(({ problem }) => problem).map(({ name, problem }) => `${name}: ${problem}`);
    setText($("numbers-problem"), [...this.problems, ...new Set(unread)].join(" "));
    $("numbers").classList.toggle("empty", !this.sources.length);
    const found = this.sources.flatMap((source) => [...source.entries.values()].flatMap((entry) =>
      source.envs.flatMap((_, cell) => {
        const bad = entry.firstBad(cell);
        return bad ? [{ ...bad, source, entry, cell, at: this.view.frameOf(source, bad.frame) }] : [];
      })));
    $("first-bad").hidden = !found.length;
    if (!found.length) return;
    const { source, entry, cell, column, frame, text, at } = found.reduce((a, b) => (b.at < a.at ? b : a));
    const words = `First ${text}: ${entry.name}${entry.indexText(column)}${source.isGrid ? `, env ${source.envs[cell]}` : ""}, frame ${frame}`;
    $("first-bad").replaceChildren(this.view.isShared ? colourDot(source.colour) : "", words);
    $("first-bad").onclick = async () => {
      this.view.onSeek(at);
      this.chooseCell(source, cell);
      this.chosen.set(entry.name, true);
      await this.arrange();
      this.plots.get(entry.name)?.node.scrollIntoView({ block: "nearest" });
    };
  },

  zoom(span) {
    this.view.span = span ?? [-0.5, this.view.frames - 0.5];
    $("whole").hidden = !span;
    this.redraw();
  },

  redraw() {
    for (const plot of this.plots.values()) plot.redraw();
  },

  follow(frame, isPlaying) {
    for (const plot of this.plots.values()) plot.follow(frame, isPlaying);
  },

  close() {
    for (const plot of this.plots.values()) plot.close();
    Object.assign(this, { sources: [], plots: new Map(), signature: null, turn: null });
    for (const id of ["plots", "entries", "sources"]) $(id).replaceChildren();
    $("first-bad").hidden = $("whole").hidden = true;
  },
};

$("whole").onclick = () => numbers.zoom();
$("fold").onclick = () => {
  $("fold").ariaExpanded = !$("numbers").classList.toggle("folded");
};
new ResizeObserver(() => $("plots").clientWidth && numbers.redraw()).observe($("plots-width"));
