// The line above the cards that says which cause, stretch or group is picked, with its figures.

const picked = {
  show() {
    const name = address.get("cause"), steps = pickedSteps(), groups = pickedGroups();
    const isCounted = causes.names.includes(name);
    $("picked").hidden = !(steps || groups || isCounted);
    $("whole-run").hidden = !(name && (steps || groups));
    setText($("whole-run"), groups ? "All its clips" : "Whole run");
    $("nearest-clip").hidden = this.nearestStep() === undefined;
    if ($("picked").hidden) return;
    const words = [];
    if (steps) words.push(`in ${causes.hasOtherSteps ? "the recorder's " : ""}steps ${stepsText(steps)}`);
    if (groups) words.push(`where ${groupsText(groups.groups)}`);
    let figures = [];
    if (isCounted) figures = groups ? this.groupFigures() : this.stretchFigures(name, steps);
    $("picked-text").replaceChildren(
      element("b", {}, name ? shortCause(name, causes.names) : "Clips"),
      ` ${words.join(" ") || "in the whole run"}${figures.length ? ": " : ""}`,
      ...figures.map(({ recorder, text }) =>
        (causes.recorders.length > 1 ? element("span", { className: "picked-run" }, recorderKey(recorder), element("span", {}, text)) : text)),
    );
  },

  stretchFigures(name, steps) {
    return causes.recordersOf(name).map((recorder) => {
      const total = totalIn(recorder.counts, name, steps);
      if (!total.exposure) return { recorder, text: "no steps" };
      return { recorder, text: totalText(total) + (total.events > 1 ? `, one in ${betweenText(total)}` : "") };
    });
  },

  // None once a running job has moved the group's bounds.
  groupFigures() {
    return factorsPanel.runs.flatMap((run) => {
      const rate = run.find(address.get("groups"));
      return rate?.steps ? [{ recorder: run.recorder, text: `${rateText(rate, factorsPanel.perSteps)} in ${run.part.text}` }] : [];
    });
  },

  // On a phone the clips are far below.
  bringIntoView() {
    $("picked").scrollIntoView({ block: "nearest" });
  },

  // What has no clip of the picked cause, whatever the other filters say. Null if nothing lacks one.
  lackingClips() {
    const steps = pickedSteps(), groups = pickedGroups(), all = causes.clipSteps.get(address.get("cause"));
    if (!all) return null;
    if (groups) return factorsPanel.clips.some((clip) => isInGroups(clip, groups)) ? null : "group";
    if (steps) return all.some((step) => isAmongSteps(step, steps)) ? null : "stretch";
    return all.length ? null : "cause";
  },

  // That of the cause's nearest clip, if the picked stretch has none.
  nearestStep() {
    const steps = pickedSteps(), all = causes.clipSteps.get(address.get("cause"));
    if (this.lackingClips() !== "stretch" || !all.length) return undefined;
    const distance = (step) => Math.max(steps.first - step, step - steps.last);
    return all.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  },
};

$("whole-run").onclick = () => address.set({ steps: "", groups: "" });
$("clear-picked").onclick = () => address.set({ cause: "", steps: "", groups: "" });
$("nearest-clip").onclick = () => {
  const { stretches } = causes, step = picked.nearestStep(), index = stretches.indexOf(step);
  // A new clip may be ahead of the counts.
  causes.pick(address.get("cause"), index >= 0 && index < stretches.count ? stretches.steps(index) : { first: step, last: step });
};
