// The frames that the plots show, and the ruler above them. A frame here is the player's.

const FEWEST_FRAMES_SHOWN = 4, DRAG_PIXELS = 6, RULER_SPACING = 50;

// The multiples of 1, 2 or 5 times a power of ten that cut a range into at most `count` steps.
function roundTicks(low, high, count, leastStep = 0) {
  const rough = Math.max(high / count - low / count, leastStep), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / step), last = Math.floor(high / step);
  return { step, ticks: upTo(clamp(last - first + 1, 0, count + 1) || 0).map((index) => (first + index) * step) };
}

const frameView = {
  sources: [],
  frames: 1,
  first: 0,
  count: 1,
  cursor: 0,
  onSeek: () => {},
  onChange: () => {},

  set(clips, sources) {
    Object.assign(this, { sources, fps: Math.max(...clips.map((clip) => clip.fps)), isShared: clips.length > 1 });
    this.frames = Math.max(1, ...sources.map((source) => this.frameOf(source, source.frames)));
    Object.assign(this, { first: 0, count: this.frames });
    this.drawRuler();
  },

  rowAt(source, frame) {
    return Math.floor((frame * source.clip.fps) / this.fps + 1e-4);
  },

  frameOf(source, row) {
    return Math.ceil((row * this.fps) / source.clip.fps - 1e-4);
  },

  // A frame is the middle of its stretch of the axis.
  get span() {
    return [this.first - 0.5, this.first + this.count - 0.5];
  },

  has(frame) {
    return frame >= this.first && frame < this.first + this.count;
  },

  show(first, count) {
    count = Math.min(Math.max(Math.round(count), FEWEST_FRAMES_SHOWN), this.frames);
    first = clamp(Math.round(first), 0, this.frames - count);
    if (first === this.first && count === this.count) return;
    Object.assign(this, { first, count });
    this.drawRuler();
    this.onChange();
  },

  zoomBy(factor) {
    const count = Math.max(this.count / factor, FEWEST_FRAMES_SHOWN);
    this.show(this.cursor - (count - 1) / 2, count);
  },

  // It turns a page, since moving along would draw every plot on every frame.
  follow(frame) {
    this.cursor = frame;
    if (!this.has(frame)) this.show(frame - Math.floor(this.count * (frame < this.first ? 0.9 : 0.1)), this.count);
  },

  put(node, frame) {
    const share = (frame - this.span[0]) / this.count;
    node.hidden = !this.has(frame);
    node.style.transform = `translateX(${100 * share}%)`;
    return share;
  },

  // A line at one of a clip's rows. Its label is on the side that has more room.
  mark(kind, source, row, label) {
    const node = element("div", { className: `mark ${kind}` }, label ? element("span", { className: "one-line" }, label) : null);
    const share = this.put(node, this.frameOf(source, row));
    node.classList.toggle("late", share > 0.5);
    node.style.setProperty("--room", `${100 * Math.max(share, 1 - share)}%`);
    return node;
  },

  eventMarks(hasLabels) {
    return this.sources.filter(({ clip }) => clip.event_frame != null).map((source) => {
      const { event, cause, event_frame: row } = source.clip;
      return this.mark("event", source, row, hasLabels && (cause ?? event));
    });
  },

  drawRuler() {
    const room = Math.max(3, Math.floor($("ruler").clientWidth / RULER_SPACING));
    const ticks = roundTicks(...this.span, room, 1).ticks.map((frame) => {
      const share = (frame - this.span[0]) / this.count;
      // Those at the ends are moved inwards.
      const shift = share < 0.03 || share > 0.97 ? Math.round(share) : 0.5;
      return element("span", { className: "tick", style: `left: ${100 * share}%; translate: ${-100 * shift}%` }, String(frame));
    });
    $("ruler").replaceChildren(...ticks, ...this.eventMarks(true));
    $("zoom-in").disabled = this.count <= FEWEST_FRAMES_SHOWN;
    $("zoom-out").disabled = $("whole").disabled = this.count === this.frames;
  },

  // A click or a tap goes to a frame, and a drag sideways zooms.
  listen(node) {
    const band = element("div", { className: "dragged" });
    let start = null;
    const across = (event) => clamp(event.clientX - node.getBoundingClientRect().left, 0, node.clientWidth - 0.01);
    const frameAt = (x) => this.first + Math.floor((x / node.clientWidth) * this.count);
    const end = () => {
      start = null;
      band.remove();
    };
    node.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      start = across(event);
      node.setPointerCapture(event.pointerId);
    });
    node.addEventListener("pointermove", (event) => {
      if (start === null) return;
      const x = across(event);
      Object.assign(band.style, { left: `${Math.min(start, x)}px`, width: `${Math.abs(x - start)}px` });
      node.append(band);
    });
    node.addEventListener("pointercancel", end); // a finger scrolls
    node.addEventListener("pointerup", (event) => {
      if (start === null) return;
      const x = across(event), from = frameAt(Math.min(start, x)), to = frameAt(Math.max(start, x));
      const isDrag = Math.abs(x - start) >= DRAG_PIXELS;
      end();
      if (!isDrag) return this.onSeek(frameAt(x));
      this.show(from, to - from + 1);
      if (!this.has(this.cursor)) this.onSeek(from);
    });
  },
};

frameView.listen($("ruler"));
$("zoom-in").onclick = () => frameView.zoomBy(2);
$("zoom-out").onclick = () => frameView.zoomBy(0.5);
$("whole").onclick = () => frameView.show(0, frameView.frames);
