// The clips and the counts of events: embedded in an exported page, or polled from the server.

const POLL_MILLISECONDS = 1000;

const library = {
  clips: new Map(),
  counts: new Map(), // by their recorder
  rates: [], // of success, for each run and tag
  problems: [],
  isLoaded: false,

  async follow(onChange) {
    if (!isServed) return this.apply({ ...setup, whole: true }, onChange);
    // Polling holds no connection open, which would be one less for the videos.
    for (let version = ""; ; await sleep(POLL_MILLISECONDS)) {
      if (document.hidden && this.isLoaded) continue;
      // A suspended server takes the request and says nothing.
      const late = setTimeout(() => server.setTrouble(server.trouble || NO_CONNECTION), PATIENCE_MILLISECONDS);
      const response = await server.ask(server.url("clips", { since: version }));
      if (response && !this.isLoaded) clearTimeout(late); // a long list may take its time
      const answer = await response?.json().catch(() => null);
      clearTimeout(late);
      if (response) server.setTrouble(answer ? "" : NO_CONNECTION);
      if (!answer || (answer.version === version && `${answer.problems}` === `${this.problems}`)) continue;
      version = answer.version;
      this.apply(answer, onChange);
    }
  },

  apply({ whole, clips, removed = [], counts = {}, rates = [], problems = [] }, onChange) {
    if (whole) {
      this.clips.clear();
      this.counts.clear();
    }
    for (const [recorder, columns] of Object.entries(counts)) {
      if (columns) this.counts.set(recorder, { ...columns, recorder, events: asMap(columns.events), offsets: asMap(columns.offsets) });
      else this.counts.delete(recorder);
    }
    for (const id of removed) this.clips.delete(id);
    for (const clip of clips) this.clips.set(clip.id, prepared(clip));
    Object.assign(this, { rates, problems, isLoaded: true });
    onChange();
  },
};

const asMap = (object) => new Map(Object.entries(object));
const isGrowing = (clip) => clip.outcome === "recording";
const isUnfinished = (clip) => isGrowing(clip) || clip.outcome === "unfinished";
// The size pins what the server sends, while the file grows.
const fileUrl = (clip) => clip.url ?? server.url(`clips/${clip.id}`, { size: clip.size });
// Firefox gives wrong times to the frames around the end of an MP4's fragment, so it gets a copy without any.
function playedUrl(clip) {
  const needsCopy = isServed && clip.kind === "mp4" && navigator.userAgent.includes("Firefox/");
  return needsCopy ? server.url(`clips/${clip.id}`, { size: clip.size, unfragmented: 1 }) : (clip.playedUrl ?? fileUrl(clip));
}
function frameUrl(clip, index) {
  const name = `${String(index).padStart(8, "0")}.png`;
  return clip.url ? `${clip.url}/${name}` : server.url(`clips/${clip.id}/${name}`);
}
