// Plays one to four clips by one clock. Frames are counted at the highest of their rates.

const player = {
  node: $("player"),
  panes: [],
  time: 0,
  isPlaying: false,

  get tracks() {
    return this.panes.map((pane) => pane.track);
  },
  get fps() {
    return Math.max(...this.tracks.map((track) => track.clip.fps));
  },
  get duration() {
    return Math.max(...this.tracks.map((track) => track.duration));
  },
  get lastFrame() {
    return Math.max(0, Math.ceil(this.duration * this.fps - 1e-4) - 1);
  },
  get frame() {
    return Math.min(Math.floor(this.time * this.fps + 1e-4), this.lastFrame);
  },

  open(clips) {
    this.stop();
    view3d.isOn = Boolean(clips[0].isLive) || (view3d.choice ?? clips.some((clip) => clip.undrawn));
    view3d.forgetCamera();
    this.node.classList.toggle("live", Boolean(clips[0].isLive));
    this.panes = clips.map((clip, index) => new Pane(clip, namesInStep(clips)?.[index], COLOURS[index]));
    $("panes").replaceChildren(...this.panes.map((pane) => pane.node));
    setText($("playing"), clips.length > 1 ? `${clips.length} clips in step` : `${clips[0].isLive ? "Live · " : ""}${clips[0].run}: ${fileName(clips[0])}`);
    Object.assign(this, { time: 0, isPlaying: true, marked: null, lastTick: performance.now() });
    if (!this.node.open) {
      this.node.showModal();
      this.node.focus();
      this.wasClicked = false;
    }
    numbers.show(clips);
    this.arrange();
    this.tick(this.lastTick);
  },

  stop() {
    cancelAnimationFrame(this.timer);
    for (const track of this.tracks) track.close();
    this.panes = [];
    numbers.close();
    $("panes").replaceChildren();
  },

  update() {
    if (!this.panes.length) return;
    const before = this.tracks;
    for (const pane of this.panes) pane.update(live.clip ?? library.clips.get(pane.track.clip.id));
    numbers.show(this.tracks.map((track) => track.clip));
    if (this.tracks.some((track) => !before.includes(track))) this.arrange();
  },

  switchView() {
    view3d.isOn = view3d.choice = !view3d.isOn;
    this.update();
  },

  // A track in 3D loads or fails in its own time.
  describe3d() {
    const { tracks } = this, parts = tracks.flatMap((track) => track.parts ?? []);
    if (tracks.some((track) => track.failure) || parts.length !== this.partsShown) this.update();
    this.partsShown = parts.length;
    $("three").hidden = Boolean(live.clip) || !tracks.some(({ clip }) => clip.scenes);
    $("three").ariaPressed = view3d.isOn;
    $("tools3d").hidden = !this.panes.some((pane) => pane.is3d);
    trail.showMenu(parts);
  },

  markTiles() {
    for (const pane of this.panes) pane.markTile(numbers.sources.find(({ clip }) => clip.id === pane.track.clip.id));
  },

  // A video may have stalled without an error.
  reconnect() {
    for (const track of this.tracks) if (track.isWaiting && !track.problem) track.tryAgain();
  },

  // The number of columns that makes the pictures largest.
  arrange() {
    this.node.style.setProperty("--shape", this.panes.reduce((sum, { shape }) => sum + shape, 0));
    const { clientWidth, clientHeight } = $("panes"), count = this.panes.length;
    const area = (columns) => this.panes.reduce((sum, { shape }) => {
      const height = Math.max(1, clientHeight / Math.ceil(count / columns) - 82);
      return sum + shape * Math.min(clientWidth / columns / shape, height) ** 2;
    }, 0);
    const best = [1, 2, count].reduce((a, b) => (area(b) > area(a) ? b : a));
    $("panes").style.setProperty("--columns", best);
    for (const pane of this.panes) pane.resize();
    this.markTiles();
  },

  tick(now) {
    this.timer = requestAnimationFrame((now) => this.tick(now));
    const { tracks, duration } = this, speed = Number($("speed").value);
    const leader = tracks.find((track) => track.duration === duration);
    const runs = this.isPlaying && duration > 0 && !tracks.some((track) => track.isWaiting && !this.isStarting(track));
    const elapsed = clamp((now - this.lastTick) / 1000, 0, live.clip ? Infinity : 0.25) * speed; // Live must keep up
    this.lastTick = now;
    if (runs) this.time = Math.max(this.time, leader.ownTime() ?? this.time + elapsed);
    if (runs && this.time >= duration) {
      if (live.clip || tracks.some((track) => isGrowing(track.clip))) this.time = duration;
      else if ($("loop").checked) this.seek(0);
      else [this.time, this.isPlaying] = [duration, false];
    }
    // While one clip waits for data the others stand still too, but it keeps trying.
    for (const track of tracks) {
      track.follow(this.time, runs || (this.isPlaying && track.isWaiting), speed, track === leader);
    }
    this.describe3d();
    this.describe();
  },

  // A clip in progress that has nothing to show yet holds up no other.
  isStarting(track) {
    return isGrowing(track.clip) && !track.frames;
  },

  // The clock and the numbers stay with a picture until the next has come.
  get shownFrame() {
    const late = this.tracks.find((track) => track.shown >= 0 && !track.problem && track.shown !== track.frameAt(this.time));
    return late ? Math.ceil((late.shown * this.fps) / late.clip.fps - 1e-4) : this.frame;
  },

  describe() {
    const { shownFrame: frame, lastFrame, fps } = this, hasFrames = this.duration > 0;
    Object.assign($("position"), { max: lastFrame, value: this.frame, disabled: !hasFrames });
    setText($("clock"), hasFrames ? `frame ${frame} / ${lastFrame} · ${(frame / fps).toFixed(2)}\u00a0s` : "");
    $("play").ariaLabel = this.isPlaying && hasFrames ? "Pause" : "Play";
    for (const pane of this.panes) pane.describe(this.time, this.isPlaying);
    numbers.follow(frame, this.isPlaying);
    if (this.marked === this.duration) return;
    this.marked = this.duration;
    $("marks").replaceChildren(...this.events().map(({ name, frame }) => element("button", {
      title: `${name} (E)`, ariaLabel: `Go to the event ${name}`, onclick: () => this.pauseAt(frame),
      style: `left: ${(100 * Math.min(frame, lastFrame)) / Math.max(1, lastFrame)}%`,
    })));
  },

  events() {
    return this.tracks.filter((track) => track.frames && track.clip.event_frame != null).map(({ clip }) => ({
      name: clip.event, frame: Math.ceil((clip.event_frame * this.fps) / clip.fps - 1e-4),
    })).sort((a, b) => a.frame - b.frame);
  },

  seek(frame) {
    this.time = clamp(frame, 0, this.lastFrame) / this.fps;
    for (const track of this.tracks) track.jump();
    frameView.cursor = this.frame; // a key may zoom before the next tick
  },

  pauseAt(frame) {
    this.isPlaying = false;
    this.seek(frame);
  },

  toggle() {
    if (this.isPlaying) return this.pauseAt(this.frame);
    const isOver = this.frame >= this.lastFrame && !live.clip && !this.tracks.some((track) => isGrowing(track.clip));
    if (isOver) this.seek(0);
    this.isPlaying = true;
  },

  nextEvent() {
    const events = this.events(), event = events.find(({ frame }) => frame > this.frame) ?? events[0];
    if (event) this.pauseAt(event.frame);
  },
};

$("play").onclick = () => player.toggle();
$("back").onclick = () => player.pauseAt(player.frame - 1);
$("forward").onclick = () => player.pauseAt(player.frame + 1);
$("position").oninput = () => player.pauseAt(Number($("position").value));
$("panes").onclick = (event) => event.target.matches(":not(.three) > canvas") && player.toggle();
$("three").onclick = () => player.switchView();
view3d.onSide = () => player.tracks.forEach((track) => track.faceRobot?.());
view3d.isHidden = () => player.tracks.some((track) => track.isRobotHidden?.());
new ResizeObserver(() => player.panes.length && player.arrange()).observe($("panes"));
frameView.onSeek = (frame) => player.pauseAt(frame);
numbers.onEnvChange = () => player.markTiles();

function onPlayerKey(event) {
  const leave = () => {
    $("plot-menu").open = false;
    player.node.focus();
  };
  if (event.target.matches("[type=text]")) return onKey(event, { Enter: leave, Escape: leave });
  // A menu or a long legend keeps the keys that move in it.
  const scroll = (pages) => (event.target.closest("select, .readout, #entries") ? null : () => numbers.scroll(pages));
  const step = (direction) => () => player.pauseAt(player.frame + direction * (event.shiftKey ? 10 : 1));
  const faster = (offset) => () => {
    $("speed").selectedIndex = clamp($("speed").selectedIndex + offset, 0, $("speed").length - 1);
  };
  const click = (id) => () => $(id).hidden || $(id).click();
  onKey(event, {
    ArrowLeft: step(-1), ArrowRight: step(1), Home: () => player.pauseAt(0), End: () => player.pauseAt(Infinity),
    " ": event.target.matches("button, summary, [type=checkbox]") ? null : click("play"), k: click("play"),
    "-": faster(-1), "+": faster(1), "=": faster(1), e: () => player.nextEvent(),
    v: click("three"), ...Object.fromEntries(Object.keys(SIDES).map((side, index) => [index + 1, () => view3d.showSide(side)])),
    d: click("fold"), l: click("loop"), s: click("sharp"), p: click("previous"), n: click("next"),
    z: click("zoom-in"), x: click("zoom-out"), a: click("whole"), Escape: $("plot-menu").open && leave,
    ArrowUp: scroll(-0.25), ArrowDown: scroll(0.25), PageUp: scroll(-0.9), PageDown: scroll(0.9),
  });
}
// A button that the mouse has pressed gives the focus back, so that Space still plays and pauses.
player.node.addEventListener("click", (event) => {
  if (event.detail && event.target.closest("button, label, summary")) setTimeout(() => player.node.focus());
});
// So does a menu, once the mouse has chosen from it.
player.node.addEventListener("pointerdown", ({ target }) => {
  if (target.matches("select")) target.addEventListener("change", () => player.node.focus(), { once: true });
});
// The second half of a double click on a card lands on the player that the first half opened.
for (const name of ["mousedown", "click"]) {
  player.node.addEventListener(name, (event) => {
    if (event.detail === 1) player.wasClicked = true;
    if (event.detail <= 1 || player.wasClicked) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  }, true);
}
