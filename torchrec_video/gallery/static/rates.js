// Success rates. Python gives those of whole runs, which count deleted clips too. Those of chosen
// clips are counted here, each episode once, by the rules of gallery/rates.py.

// What its clips so far show of one episode.
class RatedEpisode {
  hasSucceeded = false;
  finalLength = null; // if it has ended
  lengths = new Map(); // reached by each view

  constructor(first) {
    this.first = first;
  }

  // Within one episode, the clips of one view follow each other.
  static viewOf(clip) {
    return JSON.stringify([clip.camera, clip.event, clip.requested]);
  }

  // An open clip does not say how far it has come.
  static lengthOf(clip) {
    return clip.episode_length ?? Infinity;
  }

  add(clip) {
    const length = RatedEpisode.lengthOf(clip);
    this.lengths.set(RatedEpisode.viewOf(clip), length);
    if (isUnfinished(clip)) return;
    if (clip.success) this.hasSucceeded = true;
    if (clip.terminated || clip.truncated) this.finalLength = length;
  }

  // For the next clip of its env, with no id. A restarted job repeats the numbers.
  goesOnIn(clip) {
    const length = RatedEpisode.lengthOf(clip);
    if (clip.episode !== this.first.episode || clip.seed !== this.first.seed) return false;
    if (this.finalLength !== null && length > this.finalLength) return false;
    return length > (this.lengths.get(RatedEpisode.viewOf(clip)) ?? -1);
  }
}

function episodesIn(clips) {
  const oldestFirst = [...clips].sort((a, b) => a.created - b.created || (a.file < b.file ? -1 : 1));
  const episodes = [];
  const newest = new Map(); // by its id, or else by its env
  for (const clip of oldestFirst) {
    const key = clip.episodeId || JSON.stringify([clip.rank, clip.worker, clip.env ?? 0]);
    if (!newest.has(key) || !(clip.episodeId || newest.get(key).goesOnIn(clip))) {
      newest.set(key, new RatedEpisode(clip));
      episodes.push(newest.get(key));
    }
    newest.get(key).add(clip);
  }
  return episodes;
}

// An undecided episode has neither succeeded nor ended in any of its clips.
function rateOf(episodes) {
  const successes = episodes.filter((episode) => episode.hasSucceeded).length;
  const decided = episodes.filter((episode) => episode.hasSucceeded || episode.finalLength !== null).length;
  return { successes, decided, undecided: episodes.length - decided };
}

function rateParts({ successes, decided, undecided }) {
  if (!decided) return [element("b", {}, "unknown"), ` (${counted(undecided, "episode")} undecided)`];
  const percent = Math.round((1000 * successes) / decided) / 10;
  const more = undecided ? `, and ${undecided.toLocaleString("en")} undecided` : "";
  return [element("b", {}, `${percent}%`), ` (${successes.toLocaleString("en")} of ${counted(decided, "episode")}${more})`];
}

// For each run, the clips that count by their recorder's tag. Recorders may share an env.
function ratedClips(clips, runs) {
  const byRun = new Map(runs.map((run) => [run, new Map()]));
  for (const clip of clips) {
    if (clip.success == null && !(isUnfinished(clip) && clip.episode != null)) continue;
    const byTag = byRun.get(clip.run);
    const tag = clip.baseTag ?? "";
    if (!byTag.has(tag)) byTag.set(tag, []);
    byTag.get(tag).push(clip);
  }
  return byRun;
}

function ratesOfClips(clips, runs) {
  return [...ratedClips(clips, runs)].flatMap(([run, byTag]) => {
    const tags = [...byTag.keys()].filter((tag) => byTag.get(tag).some((clip) => clip.success != null));
    return tags.sort().map((tag) => ({ run, tag, ...rateOf(episodesIn(byTag.get(tag))) }));
  });
}

function showRates(clips, names, areChosen) {
  const runs = [...names.keys()], shownRuns = address.get("run") ? [address.get("run")] : runs;
  const rates = areChosen ? ratesOfClips(clips, runs) : shownRuns.flatMap((run) => library.rates.filter((rate) => rate.run === run));
  const nodes = rates.map((rate) => {
    const node = element("span", { className: "rate" });
    if (runs.length > 1) node.append(colourDot(runColour(runs.indexOf(rate.run))), runName(rate.run, names), " ");
    if (rates.some((other) => other !== rate && other.run === rate.run)) node.append(`[${rate.tag}] `);
    node.append(...rateParts(rate));
    return node;
  });
  $("rates").hidden = !rates.length;
  $("rates").replaceChildren(element("span", { className: "quiet" }, areChosen ? "Success among the chosen clips " : "Success "), ...nodes);
}
