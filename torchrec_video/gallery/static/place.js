// Reload and Back return to the same cards. The browser cannot do that: they come after the page.

const place = {
  key: `torchrec_video.place ${location.pathname}`,

  save() {
    const hidden = -cards.node.getBoundingClientRect().top, row = Math.max(0, Math.floor(hidden / cards.down));
    const id = hidden > 0 ? cards.clips[row * cards.columns]?.id : null;
    try {
      if (library.isLoaded) sessionStorage.setItem(this.key, JSON.stringify({ id, below: hidden - row * cards.down, y: scrollY }));
    } catch {} // a browser may block storage
  },

  // By a clip, since others may have come meanwhile.
  restore() {
    if (performance.getEntriesByType("navigation")[0]?.type === "navigate") return;
    try {
      const { id, below, y } = JSON.parse(sessionStorage.getItem(this.key)) ?? { y: 0 }, index = cards.indexOf(id);
      const top = cards.node.getBoundingClientRect().top + scrollY;
      scrollTo(0, index < 0 ? y : top + cards.rowOf(index) * cards.down + below);
    } catch {}
    cards.draw();
  },
};

addEventListener("pagehide", () => place.save());
