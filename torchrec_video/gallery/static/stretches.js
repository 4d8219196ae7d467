// The counts of events, added up in stretches of steps. Those of two recorders are never added.

const SHORTEST_STRETCH = 250, FEWEST_STRETCHES = 8;

// The address has them as "1000-1249".
function pickedSteps() {
  const match = address.get("steps").match(/^(\d+)-(\d+)$/);
  return match && { first: Number(match[1]), last: Number(match[2]) };
}

const isAmongSteps = (step, { first, last }) => step >= first && step <= last;
const stepsText = ({ first, last }) => `${valueText(first)} to ${valueText(last)}`;
const addedUp = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

// About `most` of one length. That doubles as the files' stretches do, so none of those is cut.
class Stretches {
  constructor(recorders, most) {
    const firsts = recorders.flatMap((counts) => counts.firstSteps), lasts = recorders.flatMap((counts) => counts.lastSteps);
    const start = firsts.reduce((a, b) => Math.min(a, b)), end = lasts.reduce((a, b) => Math.max(a, b));
    const longest = lasts.reduce((length, last, index) => Math.max(length, last - firsts[index] + 1), 0);
    let length = SHORTEST_STRETCH;
    while (length < longest || Math.floor(end / length) - Math.floor(start / length) >= most) length *= 2;

    // A restart begins a stretch, so that none mixes two jobs. Several recorders share even ones.
    const starts = recorders.length === 1 ? recorders[0].starts : [{ first: start, offset: 0 }];
    const nextAfter = (step, offset) => offset + (Math.floor((step - offset) / length) + 1) * length;
    this.edges = [];
    starts.forEach(({ first, offset }, index) => {
      const stop = starts[index + 1]?.first ?? end + 1;
      for (let edge = first; edge < stop; edge = nextAfter(edge, offset)) this.edges.push(edge);
    });
    this.count = this.edges.length;
    // The newest has its whole length, so that a pick of it holds while the job goes on.
    this.edges.push(nextAfter(this.edges.at(-1), starts.at(-1).offset));
    this.lastCounted = end;
    this.span = [start, Math.max(this.edges.at(-1), start + FEWEST_STRETCHES * length)]; // a young run has no huge bars
  }

  indexOf(step) {
    return countWhile(this.edges, (edge) => edge <= step) - 1;
  }

  steps(index) {
    return { first: this.edges[index], last: this.edges[index + 1] - 1 };
  }

  // A recorder's events and exposure in each. A stretch that its run did not reach has null.
  totals(counts, name) {
    const totals = new Array(this.count).fill(null);
    counts.firstSteps.forEach((step, line) => addLine((totals[this.indexOf(step)] ??= noTotal(counts)), counts, name, line));
    return totals;
  }
}

// An earlier release did not count each env's steps.
const noTotal = (counts) => ({ events: 0, exposure: 0, unit: counts.hasEnvSteps ? "env step" : "batch step" });

function addLine(total, counts, name, line) {
  total.events += counts.events.get(name)?.[line] ?? 0;
  total.exposure += counts.exposure[line];
}

// In these steps, or with null in the whole run.
function totalIn(counts, name, steps) {
  const total = noTotal(counts);
  counts.firstSteps.forEach((step, line) => {
    if (!steps || isAmongSteps(step, steps)) addLine(total, counts, name, line);
  });
  return total;
}

const stepsBetween = ({ events, exposure }) => (events ? exposure / events : Infinity);
const totalText = ({ events, exposure, unit }) => `${events ? counted(events, "event") : "no event"} in ${counted(exposure, unit)}`;

// With three digits, or all those before the point, as `list` prints it.
function betweenText(total) {
  const between = stepsBetween(total);
  return valueText(between < 100 ? Number(between.toPrecision(3)) : Math.round(between));
}

// A file has a column only for what has happened. A run without it has had none, unless all that
// it has counted is of other events.
function mayCount(counts, name) {
  const eventOf = (text) => text.split("/")[0];
  return !counts.events.size || [...counts.events.keys()].some((other) => eventOf(other) === eventOf(name));
}
