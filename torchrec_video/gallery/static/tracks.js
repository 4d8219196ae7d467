// One clip in the player. Each kind draws on a canvas of the clip's own size, which cuts off a
// video's padding and scales sharply in every browser.

const REPAINTS_AFTER_SEEK = 20, REPAINTS_BEFORE_NEXT_SEEK = 2; // counted in ticks, which a busy machine may have few of
// H.264 stores a frame ahead of up to three earlier ones, so an unfinished MP4 has holes at its end.
const REORDERED_FRAMES = 4;
const KEPT_PIXELS = 2 ** 25, PREFETCHED_FRAMES = 12, RELOAD_MILLISECONDS = 1500, TRIES_WHILE_GROWING = 3, SECOND_TRY_MILLISECONDS = 30000;

class Track {
  frames = 0; // that can be shown, once known
  isWaiting = true; // for data, so the clock stands still
  problem = null;
  triedAgainAt = -Infinity;
  shown = -1; // the frame on its canvas, if it has had one

  constructor(clip) {
    this.clip = clip;
    this.canvas = element("canvas", { width: clip.width, height: clip.height });
    this.screen = element("div", { className: "screen" }, this.canvas);
  }

  get duration() {
    return this.frames / this.clip.fps;
  }

  frameAt(time) {
    return clamp(Math.floor(time * this.clip.fps + 1e-4), 0, this.frames - 1);
  }

  paint(source) {
    this.canvas.getContext("2d").drawImage(source, 0, 0);
  }

  // A browser reports a lost connection as it does a bad file, so the server is asked which it was.
  async fail() {
    if (this.problem) return;
    Object.assign(this, { problem: "asking", isWaiting: true });
    const url = this.clip.kind === "png" ? frameUrl(this.clip, 0) : fileUrl(this.clip);
    const answer = isServed && (await server.ask(url, { headers: { Range: "bytes=0-0" }, cache: "no-store" }));
    if (answer === null) {
      this.problem = "offline";
      await server.nextAnswer();
      return this.tryAgain();
    }
    // The connection may have come back just now.
    if (answer.ok && performance.now() - this.triedAgainAt > SECOND_TRY_MILLISECONDS) {
      this.triedAgainAt = performance.now();
      return this.tryAgain();
    }
    if (answer.status === 404 && this.keepWhatHasLoaded()) {
      Object.assign(this, { problem: null, isWaiting: false });
      return;
    }
    this.refusal = answer.status === 404 && (await answer.text().catch(() => ""));
    Object.assign(this, { problem: this.refusal ? "refused" : "unplayable", isWaiting: false, frames: 0 });
  }

  tryAgain() {
    Object.assign(this, { problem: null, size: null });
  }

  // For a clip that has gone. Returns whether there is anything to play.
  keepWhatHasLoaded() {
    return false;
  }

  // The time, if this track is playing by a clock of its own.
  ownTime() {}

  close() {}
}

class VideoTrack extends Track {
  video = null;
  loading = null; // a longer copy of a growing clip, which takes over once it is ready
  loadedAt = -Infinity;
  refusals = 0;

  async load() {
    const clip = this.clip;
    const video = element("video", { muted: true, playsInline: true, preload: "auto", src: playedUrl(clip) });
    Object.assign(this, { loading: video, size: clip.size, loadedAt: performance.now() });
    try {
      [this.isRgb] = await Promise.all([this.isRgb || holdsRgb(clip), nextEvent(video, "loadeddata")]);
      if (!Number.isFinite(video.duration)) { // an unfinished WebM learns its length at its end
        video.currentTime = 1e7;
        await nextEvent(video, "seeked");
      }
      if (!video.videoWidth) throw new Error("no picture");
      if (this.video) {
        release(this.video);
        this.video.remove();
      }
      video.onseeked = () => (this.repaints = REPAINTS_AFTER_SEEK);
      video.onerror = () => this.refuse();
      this.screen.prepend(video);
      const length = Number.isFinite(video.duration) ? video.duration : video.currentTime;
      const unsure = clip.kind === "mp4" ? REORDERED_FRAMES : 0;
      const frames = isUnfinished(clip) ? Math.round(length * clip.fps) - unsure : clip.num_frames;
      Object.assign(this, { video, frames: Math.max(1, frames), problem: null, sought: null, refusals: 0 });
    } catch {
      if (!this.video || this.video.error || !isGrowing(clip)) this.refuse();
      release(video);
    }
    this.loading = null;
  }

  keepWhatHasLoaded() {
    return Boolean(this.video) && !this.video.error;
  }

  refuse() {
    // A growing clip's last bytes may be half written.
    if (isGrowing(this.clip) && ++this.refusals < TRIES_WHILE_GROWING) this.isWaiting = true;
    else this.fail();
  }

  follow(time, isPlaying, speed, isLeader) {
    const isDue = performance.now() - this.loadedAt > RELOAD_MILLISECONDS;
    if (this.size !== this.clip.size && !this.loading && isDue && this.problem !== "offline") this.load();
    const video = this.video;
    if (!video || video.error || this.problem) return;
    const frame = this.frameAt(time), lead = video.currentTime - time;
    // A picture can arrive a moment after `seeked`.
    const hasPicture = !video.seeking && video.readyState >= 2 && (!video.paused || this.repaints-- > 0);
    if (hasPicture) this.paint(video);
    if (video.seeking || (hasPicture && video.paused && this.repaints > REPAINTS_AFTER_SEEK - REPAINTS_BEFORE_NEXT_SEEK)) {
      // The next seek starts when this one's picture is there, so that scrubbing shows pictures.
    } else if (isPlaying && frame < this.frames - 1 && !(video.ended && Math.abs(lead) < 0.2)) {
      if (this.sought === null || Math.abs(lead) > 0.2 * Math.max(1, speed) + 1 / this.clip.fps) {
        video.currentTime = time;
      } else if (video.paused) {
        video.play().catch(() => {}); // a pause may overtake it
      }
      this.sought = -1;
      // Small differences are made up by speed, because a seek would stutter.
      const nudge = isLeader || Math.abs(lead) < 0.01 * speed ? 0 : clamp((-4 * lead) / speed, -0.3, 0.3);
      const rate = speed * (1 + Math.round(nudge * 20) / 20);
      if (video.playbackRate !== rate) video.playbackRate = rate;
    } else if (this.sought !== frame) {
      video.pause();
      video.currentTime = (frame + 0.5) / this.clip.fps; // its middle, whatever the rounding
      this.sought = frame;
    }
    this.isWaiting = video.seeking || video.readyState < (video.paused || video.ended ? 2 : 3);
  }

  async paint(video) {
    if (this.isPainting) return;
    this.isPainting = true;
    const frame = this.frameAt(video.currentTime), picture = this.isRgb ? await truePicture(video).catch(() => undefined) : null;
    if (picture) this.canvas.getContext("2d").putImageData(picture, 0, 0);
    else if (picture === null || !window.VideoFrame) super.paint(video);
    this.shown = frame;
    this.isPainting = false;
  }

  // Drops the video's own time, after the player has jumped.
  jump() {
    this.sought = null;
  }

  ownTime() {
    const video = this.video;
    return video && this.sought === -1 && !video.paused && !video.seeking ? video.currentTime : undefined;
  }

  close() {
    for (const video of [this.video, this.loading]) if (video) release(video);
  }
}

// Frames that are fetched or decoded one by one.
class PictureTrack extends Track {
  isBusy = false;

  async follow(time) {
    const frame = this.frameAt(time);
    if (this.isBusy || this.problem || !this.frames || frame === this.shown) return;
    this.isBusy = true;
    const late = setTimeout(() => (this.isWaiting = true), 100);
    try {
      await this.show(frame);
      this.shown = frame;
    } catch {
      if (!isGrowing(this.clip)) this.fail();
      else await sleep(500); // the newest frame may be half written
    }
    clearTimeout(late);
    this.isBusy = this.isWaiting = false;
  }

  jump() {}
}

class FolderTrack extends PictureTrack {
  images = new Map();
  opening = []; // the first frames, which are kept in case the clip is deleted

  follow(time) {
    if (!this.problem) this.frames = this.clip === this.goneClip ? this.opening.length : this.clip.size;
    super.follow(time);
  }

  keepWhatHasLoaded() {
    this.goneClip = this.opening.length ? this.clip : null;
    return Boolean(this.goneClip);
  }

  async image(index) {
    return this.opening[index] ?? loadImage(frameUrl(this.clip, index));
  }

  async show(frame) {
    const kept = this.images;
    this.images = new Map();
    for (let index = frame; index < Math.min(this.frames, frame + PREFETCHED_FRAMES); index++) {
      this.images.set(index, kept.get(index) ?? this.image(index).catch(() => null));
    }
    // One that was fetched ahead may have been half written then, or on its way to a new name.
    this.paint((await this.images.get(frame)) ?? (await this.image(frame)));
    this.keepOpening(this.images);
  }

  async keepOpening(images) {
    for (const [index, loading] of images) {
      const image = await loading, hasRoom = index * this.clip.width * this.clip.height < KEPT_PIXELS;
      if (image && hasRoom && index === this.opening.length) this.opening.push(image);
    }
  }
}

async function gifDecoder(data) {
  const decoder = new ImageDecoder({ data, type: "image/gif" });
  await Promise.all([decoder.tracks.ready, decoder.completed]);
  return decoder;
}

class GifTrack extends PictureTrack {
  async load() {
    const clip = this.clip;
    Object.assign(this, { size: clip.size, isLoading: true });
    try {
      const data = await server.read(fileUrl(clip), "arrayBuffer"), decoder = await gifDecoder(data);
      Object.assign(this, { data, decoder, frames: decoder.tracks.selectedTrack.frameCount, problem: null });
    } catch {
      if (!isGrowing(clip)) this.fail();
    }
    await sleep(RELOAD_MILLISECONDS);
    this.isLoading = false;
  }

  keepWhatHasLoaded() {
    return Boolean(this.decoder);
  }

  follow(time) {
    if (this.size !== this.clip.size && !this.isLoading) this.load();
    super.follow(time);
  }

  async show(frameIndex) {
    const paint = async () => {
      const { image } = await this.decoder.decode({ frameIndex });
      this.paint(image);
      image.close();
    };
    // For a frame that was shown before, Firefox's decoder gives the image that was closed then.
    await paint().catch(async () => {
      this.decoder.close();
      this.decoder = await gifDecoder(this.data);
      await paint();
    });
  }
}

// A GIF where the page cannot decode one: on file://, or without ImageDecoder.
class PlainGifTrack extends Track {
  isWaiting = false;
  note = isServed ? "To step through a GIF, use Chromium or Firefox, on localhost or HTTPS" : "To step through a GIF, use torchrec-video serve";

  constructor(clip) {
    super(clip);
    this.image = element("img", { src: fileUrl(clip), alt: "", onerror: () => this.fail() });
    this.canvas.replaceWith(this.image);
  }

  tryAgain() {
    Object.assign(this, { problem: null, isWaiting: false });
    this.image.src = fileUrl(this.clip);
  }

  follow() {}

  jump() {}
}

// A clip that is still states has a timeline, and no pictures.
class UndrawnTrack extends Track {
  isWaiting = false;
  frames = this.clip.num_frames;

  follow() {}

  jump() {}
}

function makeTrack(clip) {
  if (clip.undrawn) return new UndrawnTrack(clip);
  if (clip.kind === "png") return new FolderTrack(clip);
  if (clip.kind !== "gif") return new VideoTrack(clip);
  return isServed && window.ImageDecoder ? new GifTrack(clip) : new PlainGifTrack(clip);
}
