// The same cards stay in view after a resize, a reload and Back. The browser cannot see to that,
// because their places are worked out here.

const place = {
  key: `torchrec_video.place ${location.pathname}`,
  seen: { y: 0 }, // the first clip in view, the part of its row that is above the window, and scrollY

  // Only once the user has scrolled, or else each resize would move to the start of a row.
  note() {
    if (cards.room !== cards.node.clientWidth || scrollY === this.seen.y) return;
    this.seen = this.now();
  },

  now() {
    const rows = -cards.node.getBoundingClientRect().top / cards.down, row = Math.floor(rows);
    return { id: cards.clips[row * cards.columns]?.id, part: rows - row, y: scrollY };
  },

  // By a clip, since others may have come meanwhile.
  goTo({ id, part = 0, y }) {
    const index = cards.indexOf(id), top = cards.node.getBoundingClientRect().top + scrollY;
    scrollTo(0, index < 0 ? y : Math.round(top + (cards.rowOf(index) + part) * cards.down));
    this.seen = { id, part, y: scrollY };
    cards.draw();
  },

  // For when the clips have changed under the window.
  noteAnew() {
    const now = this.now(), row = cards.rowOf(cards.indexOf(now.id));
    if (cards.rowOf(cards.indexOf(this.seen.id)) !== row) this.seen = now;
  },

  followResize() {
    if (cards.room === cards.node.clientWidth) return cards.draw();
    cards.measure();
    this.goTo(this.seen);
  },

  save() {
    try {
      if (library.isLoaded) sessionStorage.setItem(this.key, JSON.stringify(this.now()));
    } catch {} // a browser may block storage
  },

  restore() {
    if (performance.getEntriesByType("navigation")[0]?.type === "navigate") return;
    try {
      this.goTo(JSON.parse(sessionStorage.getItem(this.key)) ?? { y: 0 });
    } catch {}
  },
};

addEventListener("scroll", () => place.note(), { passive: true });
addEventListener("pagehide", () => place.save());
