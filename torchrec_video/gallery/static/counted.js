// Where a clip is in the counts. Their steps are places: those of a restart come after the earlier job's.

const LATE_CLIP_SECONDS = 4;

// As the counts name it.
function countedName(clip) {
  if (clip.event == null) return undefined;
  clip.countedName ??= clip.cause == null ? clip.event : `${clip.event}/${clip.cause}`;
  return clip.countedName;
}

// The place of a clip's event. It is undefined until the counts can tell.
function countedPlace(clip) {
  const counts = library.counts.get(clip.recorder);
  if (!counts) return clip.step;
  if (clip.counted) {
    const offset = counts.offsets.get(clip.counted.id);
    return offset === undefined ? undefined : offset + clip.counted.step;
  }
  return counts.clock ? placeByClock(clip, counts.clock) : clip.step;
}

// A clip of an earlier release has only its own step. If that is not its place, its time decides.
function placeByClock(clip, clock) {
  const time = clip.created / 1000 - 0.5; // the clock's seconds are rounded down
  const index = Math.min(countWhile(clock, ([ended]) => ended < time), clock.length - 1);
  const [ended, first, last] = clock[index], began = clock[index - 1]?.[0] ?? ended - 1;
  if (time > ended + LATE_CLIP_SECONDS) return undefined;
  const part = clamp((time - began) / Math.max(1, ended - began), 0, 1);
  return Math.round(first + part * (last - first));
}

// A line of the counts belongs to the stretch in which it begins, so its clips must go there too.
function countedStep(clip) {
  const own = countedPlace(clip), counts = library.counts.get(clip.recorder);
  if (!counts || own === undefined) return own;
  const line = countWhile(counts.firstSteps, (first) => first <= own) - 1;
  return own <= counts.lastSteps[line] ? counts.firstSteps[line] : own;
}

// How many items at the start of a sorted list meet the test.
function countWhile(items, test) {
  let low = 0, high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}
