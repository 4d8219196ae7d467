// Reload and Back return to the same cards. The browser cannot do that: they come after the page.

const place = {
  save() {
    if (!library.isLoaded) return;
    const hidden = -cards.node.getBoundingClientRect().top, row = Math.max(0, Math.floor(hidden / cards.down));
    const id = hidden > 0 ? cards.clips[row * cards.columns]?.id : null;
    history.replaceState({ ...history.state, place: { id, below: hidden - row * cards.down, y: scrollY } }, "");
  },

  // By a clip, since others may have come meanwhile.
  restore() {
    const { id, below, y = 0 } = history.state?.place ?? {}, index = cards.indexOf(id);
    const top = cards.node.getBoundingClientRect().top + scrollY;
    scrollTo(0, index < 0 ? y : top + cards.rowOf(index) * cards.down + below);
    cards.draw();
  },
};

history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  clearTimeout(place.timer);
  place.timer = setTimeout(() => place.save(), 200); // browsers limit how often the history may change
}, { passive: true });
addEventListener("beforeunload", () => place.save());
