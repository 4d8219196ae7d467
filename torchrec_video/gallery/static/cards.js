// The grid of cards. Only the rows near the window exist, so the number of clips hardly matters.

const LINE_HEIGHT = 19, LETTER_WIDTH = 8.6;

const lettersOf = (clip) =>
  (clip.letters ??= `step ${valueText(clip.step)}return ${valueText(clip.episode_return)}${soFar(clip)}`.length);

const cards = {
  node: $("cards"),
  clips: [],
  shown: new Map(), // id -> { clip, node }
  currentId: null, // the one card that Tab reaches
  anchorId: null, // the card whose row stays in place when clips come and go
  columns: 1,
  room: 0, // the width that they were measured for
  across: 1,
  down: 1,
  runNames: new Map(),
  causeColours: new Map(),
  showsInfo: false,
  sortedBy: null, // the name and reader of a field that the cards would not show otherwise
  letters: 0, // in the longest step and return
  onOpen: () => {},
  onChoose: () => {},

  // With `keepPlace`, clips that come and go above the window do not move what is in it.
  set(clips, { keepPlace, runNames, causeColours, showsInfo, sortedBy }) {
    const hidden = -this.node.getBoundingClientRect().top;
    const first = Math.floor(hidden / this.down) * this.columns;
    const inView = keepPlace && hidden > 0 ? this.clips.slice(first, first + 4 * this.columns) : [];
    const look = JSON.stringify([[...runNames], [...causeColours], sortedBy?.name]);
    if (look !== this.look) {
      for (const card of this.shown.values()) card.isStale = true;
    }
    Object.assign(this, { clips, runNames, causeColours, sortedBy, look, showsInfo: showsInfo || Boolean(sortedBy) });
    this.letters = clips.reduce((most, clip) => Math.max(most, lettersOf(clip)), 0);
    this.measure();
    const remaining = inView.filter((clip) => this.indexOf(clip.id) >= 0);
    // The same clip as last time, or clips that come one by one would never add up to a row.
    const anchor = remaining.find((clip) => clip.id === this.anchorId) ?? remaining[0];
    this.anchorId = anchor?.id;
    if (anchor) {
      const rows = this.rowOf(this.indexOf(anchor.id)) - this.rowOf(first + inView.indexOf(anchor));
      scrollBy(0, rows * this.down);
    }
    this.draw();
  },

  indexOf(id) {
    return this.clips.findIndex((clip) => clip.id === id);
  },

  rowOf(index) {
    return Math.floor(index / this.columns);
  },

  measure() {
    const room = this.node.clientWidth;
    this.room = room;
    const [gap, narrowest] = room < 640 ? [8, 160] : [14, 230];
    this.columns = Math.max(1, Math.floor((room + gap) / (narrowest + gap)));
    this.across = (room + gap) / this.columns;
    const width = this.across - gap, poster = Math.round(width * 0.7);
    // Then step and return get a line each, so that neither is cut.
    const isNarrow = width < Math.max(230, 32 + LETTER_WIDTH * this.letters);
    this.node.classList.toggle("narrow", isNarrow);
    const height = poster + 43 + LINE_HEIGHT * (2 + isNarrow + (this.runNames.size > 1) + this.showsInfo);
    this.down = height + gap;
    const sizes = { "--card-width": width, "--card-height": height, "--poster-height": poster };
    sizes.height = Math.ceil(this.clips.length / this.columns) * this.down;
    for (const [name, size] of Object.entries(sizes)) this.node.style.setProperty(name, `${size}px`);
  },

  draw() {
    const top = -this.node.getBoundingClientRect().top;
    const first = Math.max(0, Math.floor(top / this.down) - 1) * this.columns;
    const last = Math.max(1, Math.ceil((top + innerHeight) / this.down) + 1) * this.columns;
    const wanted = new Map(this.clips.slice(first, last).map((clip, n) => [clip.id, first + n]));
    const hadFocus = this.node.contains(document.activeElement);
    if (!wanted.has(this.currentId)) {
      // A card that has the focus stays, however far the page has scrolled.
      const index = hadFocus ? this.indexOf(this.currentId) : -1;
      const firstWhole = clamp(Math.ceil(top / this.down) * this.columns, 0, this.clips.length - 1);
      if (index >= 0) wanted.set(this.currentId, index);
      else this.currentId = this.clips[firstWhole]?.id;
    }
    for (const [id, card] of this.shown) {
      if (wanted.has(id)) continue;
      card.node.remove();
      this.shown.delete(id);
    }
    const chosen = address.ids("chosen");
    // Screen readers follow the order of the nodes. Moving one takes its focus, which returns below.
    [...wanted].sort((a, b) => a[1] - b[1]).forEach(([id, index], order) => {
      this.place(this.clips[index], index, chosen.includes(id));
      const { node } = this.shown.get(id), there = this.node.children[order];
      if (there !== node) this.node.insertBefore(node, there);
    });
    if (hadFocus && !this.node.contains(document.activeElement)) {
      this.shown.get(this.currentId)?.link.focus({ preventScroll: true });
    }
  },

  place(clip, index, isChosen) {
    if (!this.shown.has(clip.id)) this.shown.set(clip.id, this.make(clip.id));
    const card = this.shown.get(clip.id);
    if (card.clip !== clip || card.isStale) this.fill(card, clip);
    card.node.style.left = `${(index % this.columns) * this.across}px`;
    card.node.style.top = `${this.rowOf(index) * this.down}px`;
    Object.assign(card.node, { ariaPosInSet: index + 1, ariaSetSize: this.clips.length });
    card.link.tabIndex = card.box.tabIndex = clip.id === this.currentId ? 0 : -1;
    card.link.href = address.with({ open: clip.id });
    card.box.checked = isChosen;
  },

  make(id) {
    const [poster, cause, note, length, facts] = ["poster", "card-cause", "card-note one-line", "length", "facts"].map((className) =>
      element("div", { className }));
    const picture = element("div", { className: "picture" }, poster, cause, note, length);
    const link = element("a", {}, picture, facts);
    const box = element("input", { type: "checkbox", onchange: () => this.onChoose(id) });
    const label = element("label", { title: "Choose, to play clips together (X)" }, box);
    const node = element("div", { className: "card", role: "listitem" }, link, label);
    link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.onOpen(id);
    };
    node.addEventListener("focusin", () => (this.currentId = id));
    this.node.append(node);
    return { node, link, box, poster, cause, note, length, facts, clip: null };
  },

  fill(card, clip) {
    const line = (className, ...parts) => element("div", { className: `one-line ${className}` }, ...parts);
    const number = (name, value, note = "") =>
      value == null ? null : line("", `${name} `, element("b", {}, valueText(value)), element("small", { className: "quiet" }, note));
    const name = fileName(clip), { sortedBy } = this;
    const where = ["seed", "env", "episode"].filter((field) => clip[field] != null).map((field) => `${field} ${clip[field]}`);
    const first = sortedBy ? [element("b", {}, `${sortedBy.name} ${valueText(sortedBy.read(clip))}`)] : [];
    const others = infoText({ info: [...clip.info].filter(([key]) => key !== sortedBy?.name) });
    // The badges need their line, so with a result the seed and env go before the info.
    const [beside, below] = clip.success == null ? [where.join(", "), others] : ["", [where.join(", "), others].filter(Boolean).join(" · ")];
    card.facts.replaceChildren(
      line("numbers", number("step", clip.step), number("return", clip.episode_return, soFar(clip))),
      line("badges", ...badges(clip, clip.cause == null ? [] : [clip.event]), element("span", { className: "quiet" }, beside)),
      line("info", ...first, sortedBy && below ? " · " : "", below),
      line("quiet name", name),
      ...(this.runNames.size > 1 ? [line("quiet", runKey(clip.run, this.runNames))] : []),
    );
    card.link.title = [`${clip.run}: ${name}`, infoText(clip)].filter(Boolean).join("\n");
    card.box.ariaLabel = `Choose ${name}`;
    card.cause.hidden = clip.event == null;
    card.cause.style.setProperty("--cause", this.causeColours.get(countedName(clip)));
    card.cause.replaceChildren(element("i", { className: "cause-mark" }), element("span", { className: "one-line" }, clip.cause ?? clip.event));
    setText(card.note, clip.undrawn ? (clip.scenes ? "in 3D, not drawn yet" : "not drawn yet") : "");
    card.length.hidden = isUnfinished(clip);
    card.length.textContent = `${(clip.num_frames / clip.fps).toFixed(1)} s`;
    card.poster.classList.toggle("small", Math.max(clip.width, clip.height) <= 128);
    const isSame = card.clip && posterKey(card.clip) === posterKey(clip);
    if (!isSame || card.poster.textContent) posters.show(clip, card.poster);
    Object.assign(card, { clip, isStale: false });
  },

  focus(index) {
    if (!this.clips.length) return;
    index = clamp(index, 0, this.clips.length - 1);
    this.place(this.clips[index], index, false);
    const card = this.shown.get(this.clips[index].id);
    card.link.focus({ preventScroll: true });
    card.node.scrollIntoView({ block: "nearest" });
    this.draw();
  },
};

cards.node.addEventListener("keydown", (event) => {
  const move = (offset) => () => cards.focus(cards.indexOf(cards.currentId) + offset);
  const page = Math.max(1, Math.floor(innerHeight / cards.down)) * cards.columns;
  const choose = () => cards.onChoose(cards.currentId);
  onKey(event, {
    ArrowLeft: move(-1), ArrowRight: move(1), ArrowUp: move(-cards.columns), ArrowDown: move(cards.columns),
    PageUp: move(-page), PageDown: move(page), Home: move(-Infinity), End: move(Infinity),
    x: choose, " ": choose,
  });
});
addEventListener("scroll", () => cards.draw(), { passive: true });
