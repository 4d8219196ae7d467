// Posters load a few at a time, and only for cards that are still on the page when their turn comes.

const POSTERS_AT_ONCE = 3, REMEMBERED_POSTERS = 300, POSTER_WIDTH = 560;

const posterKey = (clip) => `${clip.id} ${isUnfinished(clip)} ${Boolean(clip.undrawn)}`;

const posters = {
  made: new Map(),
  waiting: [],
  loading: 0,

  show(clip, holder) {
    const key = posterKey(clip);
    holder.dataset.key = key;
    if (this.made.has(key)) return holder.replaceChildren(this.made.get(key));
    this.waiting.push({ clip, holder, key });
    setTimeout(() => this.loadNext(), 60); // by then a card that flew past is gone
  },

  async loadNext() {
    this.waiting = this.waiting.filter(({ holder }) => holder.isConnected);
    if (this.loading >= POSTERS_AT_ONCE || !this.waiting.length) return;
    const inView = this.waiting.findIndex(({ holder }) => {
      const box = holder.getBoundingClientRect();
      return box.bottom > 0 && box.top < innerHeight;
    });
    const [{ clip, holder, key }] = this.waiting.splice(Math.max(0, inView), 1);
    this.loading++;
    try {
      this.made.set(key, await makePoster(clip));
      if (holder.dataset.key === key) holder.replaceChildren(this.made.get(key)); // else its clip has changed meanwhile
      if (this.made.size > REMEMBERED_POSTERS) this.made.delete(this.made.keys().next().value);
    } catch {
      const isReached = !isServed || (await server.ask(fileUrl(clip), { method: "HEAD" }));
      holder.replaceChildren(isReached ? "No preview" : "No connection");
      if (!isReached) server.nextAnswer().then(() => this.show(clip, holder));
    }
    this.loading--;
    this.loadNext();
  },
};

async function loadImage(src) {
  const image = element("img", { src, alt: "" });
  await nextEvent(image, "load");
  return image;
}

// A clip that has no pictures yet shows its reward, in a grid the first env's.
async function rewardPoster(clip) {
  const { entries, frames } = await loadNumbers(clip), reward = entries.get("reward");
  await reward.load();
  const points = upTo(frames).map((frame) => [frame, reward.values[reward.start(frame, 0)]])
    .filter(([frame, value]) => Number.isFinite(value) && (frame > 0 || value !== 0)); // a reset has no reward
  const poster = svgElement("svg", {});
  if (points.length < 2) return poster;
  const y = axis(points.map(([, value]) => value), 100, 20, 100);
  const line = svgElement("polyline", { points: points.map(([frame, value]) => [frame, y.place(value)]).join(" ") });
  const plot = svgElement("svg", { viewBox: `0 0 ${frames - 1} 100`, preserveAspectRatio: "none", overflow: "visible" }, line);
  poster.append(plot, svgElement("text", { y: 9 }, "reward"));
  return poster;
}

async function makePoster(clip) {
  if (clip.undrawn) return rewardPoster(clip);
  if (isServed) return loadImage(server.url(`clips/${clip.id}/poster`, { frames: isUnfinished(clip) ? 0 : clip.num_frames }));
  const index = isUnfinished(clip) ? 0 : (clip.event_frame ?? clip.num_frames >> 1);
  if (clip.kind === "png") return stillOf(clip, await loadImage(frameUrl(clip, index)));
  if (clip.kind === "gif") return stillOf(clip, await loadImage(fileUrl(clip)));
  const video = element("video", { muted: true, preload: "auto", src: playedUrl(clip) });
  try {
    await nextEvent(video, "loadeddata");
    video.currentTime = (index + 0.5) / clip.fps;
    await nextEvent(video, "seeked");
    await Promise.race([new Promise((done) => video.requestVideoFrameCallback?.(done)), sleep(50)]);
    return stillOf(clip, video);
  } finally {
    release(video);
  }
}

function stillOf(clip, source) {
  const scale = Math.min(1, POSTER_WIDTH / Math.max(clip.width, clip.height));
  const [width, height] = [clip.width, clip.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", { width, height });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(source, 0, 0, clip.width, clip.height, 0, 0, width, height);
  return canvas;
}
