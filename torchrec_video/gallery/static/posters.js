// Posters load a few at a time, and only for cards that are still on the page when their turn comes.

const POSTERS_AT_ONCE = 3, REMEMBERED_POSTERS = 300, POSTER_WIDTH = 560;

const posters = {
  made: new Map(),
  waiting: [],
  loading: 0,

  show(clip, holder) {
    if (clip.undrawn) return holder.replaceChildren("Not drawn yet");
    const key = `${clip.id} ${isUnfinished(clip)}`;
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
      holder.replaceChildren(this.made.get(key));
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

async function makePoster(clip) {
  if (isServed) return loadImage(server.url(`clips/${clip.id}/poster`, { frames: isUnfinished(clip) ? 0 : clip.num_frames }));
  if (clip.isRgb) throw new Error("Its colours may be wrong.");
  const index = isUnfinished(clip) ? 0 : (clip.event_frame ?? clip.num_frames >> 1);
  if (clip.kind === "png") return stillOf(clip, await loadImage(frameUrl(clip, index)));
  if (clip.kind === "gif") return stillOf(clip, await loadImage(fileUrl(clip)));
  const video = element("video", { muted: true, preload: "auto", src: fileUrl(clip) });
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
