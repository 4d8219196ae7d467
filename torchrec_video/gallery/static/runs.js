// The colours of runs and causes, and the runs' short names.

const COLOURS = [
  "#3f7be8", "#e8833a", "#2aa876", "#c65bcf", "#d4af1f", "#38b6d3",
  "#e25570", "#8a93a3", "#7a52d6", "#8cbf2f", "#9c6240", "#f0a0c0",
];
const CAUSE_COLOURS = ["#e5604d", "#e9a13b", "#9a6fe0", "#2fa9a0", "#dd6fae", "#86a83a", "#b07b55", "#7f8da3"];
const LONG_NAME = 28;

// Past the list, each hue is the golden angle from the last.
const runColour = (index) => COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 60% ${index % 2 ? 38 : 66}%)`;
const causeColour = (index) => CAUSE_COLOURS[index] ?? runColour(index + COLOURS.length);
const colourDot = (colour) => element("i", { className: "dot", style: `background: ${colour}` });

// Long names keep the words in which they differ, each with the one before it, as in "seed_3".
function shortNames(runs) {
  if (runs.length < 2 || runs.every((run) => run.length <= LONG_NAME)) return new Map(runs.map((run) => [run, run]));
  const words = runs.map((run) => run.split(/(?<=[/_,\s-])/));
  const isShared = (own, at) => [at, at - own.length].some((from) => words.every((other) => other.at(from) === own[at]));
  const isKept = (own, at) => !isShared(own, at) || (at + 1 < own.length && !isShared(own, at + 1));
  const names = words.map((own) => own.map((word, at) => (isKept(own, at) ? word : "…")).join("").replace(/[/_,\s-]?…+/g, "…"));
  return new Map(runs.map((run, index) => [run, new Set(names).size === runs.length ? names[index] : run]));
}

// What is still too long is cut at its start, because runs mostly differ at their ends.
const runName = (run, names) => element("span", { className: "run one-line", title: run }, element("bdi", {}, names.get(run)));
const runKey = (run, names) =>
  element("span", { className: "run-key" }, colourDot(runColour([...names.keys()].indexOf(run))), runName(run, names));
