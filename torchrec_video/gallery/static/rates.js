// Each run's success rate.

// A clip that was never closed has no result yet.
function showRates(clips, names) {
  const counts = new Map([...names.keys()].map((run) => [run, { won: 0, all: 0 }]));
  for (const clip of clips.filter((clip) => clip.success != null && !isUnfinished(clip))) {
    counts.get(clip.run).won += clip.success;
    counts.get(clip.run).all++;
  }
  const rates = [...counts].flatMap(([run, { won, all }], index) => (all ? [element("span", { className: "rate" },
    ...(names.size > 1 ? [colourDot(runColour(index)), runName(run, names), " "] : []),
    element("b", {}, `${Math.round((1000 * won) / all) / 10}%`), ` (${won} of ${counted(all, "clip")})`)] : []));
  $("rates").hidden = !rates.length;
  $("rates").replaceChildren(element("span", { className: "quiet" }, "Success "), ...rates);
}
