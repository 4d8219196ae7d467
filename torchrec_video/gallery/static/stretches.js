// The counts of events, added up in stretches of steps, and the stretch that a clip belongs to.

const SHORTEST_STRETCH = 250, FEWEST_STRETCHES = 8;
const LATE_CLIP_SECONDS = 4;

// As the counts name it.
function countedName(clip) {
  if (clip.event == null) return undefined;
  clip.countedName ??= clip.cause == null ? clip.event : `${clip.event}/${clip.cause}`;
  return clip.countedName;
}

// The recorder's own step at a clip's event. Counts come with a clock if `step=` has given their
// clips other steps, and then the time decides. It is undefined until the counts reach that far.
function countedStep(clip) {
  const clock = library.counts.get(clip.recorder)?.clock;
  if (!clock) return clip.step;
  const time = clip.created / 1000 - 0.5; // the clock's seconds are rounded down
  let low = 0, high = clock.length - 1;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (clock[middle][0] < time) low = middle + 1;
    else high = middle;
  }
  const [ended, first, last] = clock[low], began = clock[low - 1]?.[0] ?? ended - 1;
  if (time > ended + LATE_CLIP_SECONDS) return undefined;
  const part = clamp((time - began) / Math.max(1, ended - began), 0, 1);
  return Math.round(first + part * (last - first));
}

// The address has them as "1000-1249".
function pickedSteps() {
  const match = address.get("steps").match(/^(\d+)-(\d+)$/);
  return match && { first: Number(match[1]), last: Number(match[2]) };
}

const isAmongSteps = (step, { first, last }) => step >= first && step <= last;
const stepsText = ({ first, last }) => `${valueText(first)} to ${valueText(last)}`;
const addedUp = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
const per100 = (events, episodes) => (100 * events) / episodes;

function per100Text(events, episodes) {
  const rate = per100(events, episodes);
  return rate && rate < 1 ? String(Number(rate.toPrecision(2))) : valueText(Number(rate.toFixed(1)));
}

// At most `most` of one length. That doubles as the files' stretches do, so none of those is cut.
class Stretches {
  constructor(recorders, most) {
    const firsts = recorders.flatMap((counts) => counts.firstSteps), lasts = recorders.flatMap((counts) => counts.lastSteps);
    const start = firsts.reduce((a, b) => Math.min(a, b)), end = lasts.reduce((a, b) => Math.max(a, b));
    const longest = lasts.reduce((length, last, index) => Math.max(length, last - firsts[index] + 1), 0);
    this.length = SHORTEST_STRETCH;
    while (this.length < longest || Math.floor(end / this.length) - Math.floor(start / this.length) >= most) this.length *= 2;
    this.start = Math.floor(start / this.length) * this.length;
    this.count = this.indexOf(end) + 1;
    this.slots = Math.max(this.count, FEWEST_STRETCHES); // so that a young run has no huge bars
  }

  indexOf(step) {
    return Math.floor((step - this.start) / this.length);
  }

  steps(index) {
    const first = this.start + index * this.length;
    return { first, last: first + this.length - 1 };
  }

  // One of a recorder's columns. A stretch that its run did not reach has null.
  sums(counts, column) {
    const sums = new Array(this.count).fill(null);
    counts.firstSteps.forEach((step, line) => (sums[this.indexOf(step)] += column?.[line] ?? 0));
    return sums;
  }
}

function countedIn(recorders, name, steps) {
  let events = 0, episodes = 0;
  for (const counts of recorders) {
    counts.firstSteps.forEach((step, line) => {
      if (steps && !isAmongSteps(step, steps)) return;
      events += counts.events.get(name)?.[line] ?? 0;
      episodes += counts.episodes[line];
    });
  }
  return { events, episodes };
}

// A file has a column only for what has happened. A run without it has had none, unless all that
// it has counted is of other events.
function mayCount(counts, name) {
  const eventOf = (text) => text.split("/")[0];
  return !counts.events.size || [...counts.events.keys()].some((other) => eventOf(other) === eventOf(name));
}
