// The panel of plots in the player: it loads the clips' numbers, and says which env they are of.

const EXACT_FROM_WIDTH = 480; // narrower plots have no room for every digit

const numbers = {
  sources: [], // the numbers of each clip that has some
  plots: new Map(),
  problems: [],
  env: null, // the chosen one. It outlasts the clip, as the place in the list does.
  scrolled: 0,
  isFolded: false,
  onEnvChange: () => {},

  // Called again as the clips change, since one in progress gets its numbers when it ends.
  async show(clips) {
    const having = clips.filter((clip) => clip.hasNumbers && !isGrowing(clip));
    const signature = having.map((clip) => `${clip.id} ${clip.file}`).join();
    if (signature === this.signature) return;
    this.close();
    this.signature = signature;
    $("fold").hidden = !having.length;
    $("numbers").hidden = !having.length || this.isFolded;
    if (!having.length) return;
    setText($("numbers-problem"), "Loading the numbers");
    const turn = (this.turn = {}), problems = [];
    const sources = await Promise.all(having.map((clip) => loadNumbers(clip).then(
      (source) => ({ ...source, colour: COLOURS[clips.indexOf(clip)], cell: Math.max(0, source.envs.indexOf(this.env)) }),
      (error) => void problems.push(`No numbers for ${fileName(clip)}. ${error.message}`),
    )));
    if (turn !== this.turn) return;
    Object.assign(this, { sources: sources.filter(Boolean), problems });
    $("numbers").classList.toggle("empty", !this.sources.length);
    frameView.set(clips, this.sources);
    plotMenu.set(subjectsOf(this.entries()));
    $("sources").replaceChildren(...this.sources.flatMap((source) => this.controlsOf(source)));
    this.onEnvChange();
    await this.arrange();
    if (turn !== this.turn) return;
    $("plots").scrollTop = this.scrolled;
    // The first NaN may be in an entry that is not shown.
    await Promise.all(this.entries().filter(isUnasked).map((entry) => entry.load()));
    if (turn === this.turn) this.report();
  },

  entries() {
    return this.sources.flatMap((source) => [...source.entries.values()]);
  },

  controlsOf(source) {
    const dot = frameView.isShared ? colourDot(source.colour) : null;
    const csv = element("button", { className: "csv", title: `Download the numbers of ${fileName(source.clip)}` }, dot, "CSV");
    csv.onclick = async () => {
      csv.disabled = true;
      await this.download(source);
      csv.disabled = false;
    };
    if (!source.isGrid) return [csv];
    source.menu = element("select", { ariaLabel: "Env", onchange: () => this.chooseCell(source, source.menu.selectedIndex) },
      ...source.envs.map((env) => new Option(`env ${env}`)));
    source.menu.selectedIndex = source.cell;
    return [source.menu, csv];
  },

  async download(source) {
    const plotted = plotMenu.shown().flatMap((subject) => subject.entries);
    const entries = [...source.entries.values()].filter((entry) => !isState(entry.name) || plotted.includes(entry));
    entries.sort((a, b) => rankOfName(a.name) - rankOfName(b.name));
    await Promise.all(entries.map((entry) => entry.load()));
    await downloadCsv(source, entries.filter((entry) => entry.values));
    this.report();
  },

  async arrange() {
    const { turn } = this;
    await Promise.all(plotMenu.shown().flatMap((subject) => subject.entries).map((entry) => entry.load()));
    if (turn !== this.turn) return;
    // One that was chosen meanwhile is still loading, and has a call of its own.
    const isReady = ({ entries }) => entries.every((entry) => entry.values || entry.problem) && entries.some((entry) => entry.values);
    const wanted = plotMenu.shown().filter(isReady);
    for (const [subject, plot] of this.plots) {
      if (wanted.includes(subject)) continue;
      plot.close();
      plot.node.remove();
      this.plots.delete(subject);
    }
    let before = $("plots-head");
    for (const subject of wanted) {
      if (!this.plots.has(subject)) {
        this.plots.set(subject, new Plot(subject, this.sources, () => this.fitSoon()));
        before.after(this.plots.get(subject).node);
      }
      before = this.plots.get(subject).node;
    }
    this.report();
    this.fit();
  },

  fitSoon() {
    this.fitting ??= requestAnimationFrame(() => this.fit());
  },

  // All the legends are as wide as the widest, so that the plots' frames line up.
  fit() {
    cancelAnimationFrame(this.fitting);
    this.fitting = null;
    const width = $("plots").clientWidth;
    if (!width) return;
    const context = element("canvas").getContext("2d"), { fontSize, fontFamily } = getComputedStyle($("plots"));
    context.font = `${fontSize} ${fontFamily}`;
    const wanted = [...this.plots.values()].map(({ legend }) => legend.fit(context, width >= EXACT_FROM_WIDTH));
    $("plots").style.setProperty("--wanted", `${Math.max(0, ...wanted)}px`);
    frameView.drawRuler();
    this.countBelow();
  },

  // A scroll bar may be invisible.
  countBelow() {
    const { bottom } = $("plots").getBoundingClientRect();
    const count = [...this.plots.values()].filter(({ node }) => node.getBoundingClientRect().bottom > bottom + 8).length;
    $("below").hidden = !count;
    setText($("below"), `↓ ${count} more below`);
  },

  scroll(pages) {
    $("plots").scrollBy(0, pages * ($("plots").clientHeight - $("plots-head").offsetHeight));
  },

  chooseCell(source, cell) {
    if (source.cell === cell) return;
    source.menu.selectedIndex = source.cell = cell;
    this.env = source.envs[cell];
    this.rebuild();
    this.onEnvChange();
  },

  rebuild() {
    for (const plot of this.plots.values()) plot.build();
  },

  // What could not be read, and the first NaN or infinity in any env of any clip.
  report() {
    const unread = this.entries().filter(({ problem }) => problem).map(({ name, problem }) => `${name}: ${problem}`);
    setText($("numbers-problem"), [...this.problems, ...new Set(unread)].join(" "));
    const found = this.sources.flatMap((source) => [...source.entries.values()].flatMap((entry) =>
      source.envs.flatMap((_, cell) => {
        const bad = entry.firstBad(cell);
        return bad ? [{ ...bad, source, entry, cell, at: frameView.frameOf(source, bad.frame) }] : [];
      })));
    $("first-bad").hidden = !found.length;
    if (!found.length) return;
    const { source, entry, cell, column, frame, text, at } = found.reduce((a, b) => (b.at < a.at ? b : a));
    const words = `First ${text}: ${entry.elementName(column)}${source.isGrid ? `, env ${source.envs[cell]}` : ""}, frame ${frame}`;
    $("first-bad").replaceChildren(frameView.isShared ? colourDot(source.colour) : "", words);
    $("first-bad").title = words;
    $("first-bad").onclick = async () => {
      const subject = plotMenu.subjects.find(({ entries }) => entries.includes(entry));
      frameView.onSeek(at);
      this.chooseCell(source, cell);
      await plotMenu.choose([subject], true);
      this.plots.get(subject)?.reveal(source, entry, column);
    };
  },

  fold() {
    this.isFolded = !this.isFolded;
    $("numbers").hidden = this.isFolded;
    $("fold").ariaExpanded = !this.isFolded;
  },

  follow(frame, isPlaying) {
    if (this.isFolded || !this.sources.length) return;
    frameView.follow(frame);
    for (const plot of this.plots.values()) plot.follow(frame, isPlaying);
  },

  close() {
    if (this.plots.size) this.scrolled = $("plots").scrollTop;
    for (const plot of this.plots.values()) {
      plot.close();
      plot.node.remove();
    }
    Object.assign(this, { sources: [], plots: new Map(), signature: null, turn: null });
    $("numbers").classList.add("empty");
    $("plot-menu").open = false;
    $("first-bad").hidden = $("below").hidden = true;
  },
};

plotMenu.onChange = () => numbers.arrange();
frameView.onChange = () => numbers.plots.forEach((plot) => plot.redraw());
$("fold").onclick = () => numbers.fold();
$("below").onclick = () => numbers.scroll(0.9);
$("plots").onscroll = () => numbers.countBelow();
new ResizeObserver(() => numbers.fitSoon()).observe($("plots"));
