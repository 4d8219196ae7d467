// A track with its caption, and the words over its picture.

const WHAT_TO_DO = {
  gone: () => ["This clip is no longer in its folder. Keep may have deleted it, or a dump renamed it."],
  offline: () => ["There is no connection to the server. The clip plays on when it is back."],
  undrawn: (clip) => [
    element("b", { className: "headline" }, "Not drawn yet"),
    ...sentenceNodes(clip.howToDraw),
  ],
  only3d: () => ["Live has no video."],
  refused: (_, track) => [track.refusal],
  unplayable: (clip) => [
    element("b", {}, "This clip cannot be played here."),
    isServed ? "" : " Its file may be gone: export the folder again. Or else:",
    " It may be damaged, or lossless, or in a codec that this browser lacks. ",
    clip.kind === "png" ? "Open its frames" : element("a", { href: fileUrl(clip), download: downloadName(clip) }, "Download it"),
    " for another player, or convert it with ",
    element("code", {}, "torchrec-video compare CLIP --out clip.webm"),
  ],
};

// With its run and its tag's folders, since each run has the same file names.
const downloadName = (clip) => [...clip.run.split("/"), ...clip.tag.split("/").slice(0, -1), fileName(clip)].filter(Boolean).join("_");

function whyNoPlots(clip) {
  if (isGrowing(clip)) return "Numbers from data= are plotted once the clip ends.";
  return isUnfinished(clip) && !clip.hasNumbers ? "No plots: its job stopped before any numbers from data= were saved." : null;
}

// Each begins where they differ, as a phone cuts off the end. A clip alone has none.
function namesInStep(clips) {
  const words = clips.map((clip) => `${clip.run}: ${fileName(clip)}`.split(/(?<=[/_ ])/));
  const first = words[0].findIndex((word, at) => words.some((other) => other[at] !== word));
  const names = words.map((own) => own.join(""));
  if (clips.length === 1) return null;
  return names.every((name) => name.length <= LONG_NAME) || first < 2 ? names : words.map((own) => `…${own.slice(first - 1).join("")}`);
}

class Pane {
  flag = element("div", { className: "flag one-line" });
  tile = element("div", { className: "tile", hidden: true });
  message = element("div", { className: "message", role: "alert", hidden: true });
  caption = element("figcaption");
  node = element("figure", { className: "pane" });

  constructor(clip, name, colour) {
    Object.assign(this, { name, isAlone: !name, colour });
    this.start(clip);
    this.update(clip);
  }

  // The picture's width over its height.
  get shape() {
    const { width, height, undrawn } = this.track.clip;
    return undrawn || this.is3d ? 4 / 3 : width / height;
  }

  get is3d() {
    return this.track instanceof Track3d;
  }

  wants3d(clip) {
    return Boolean(view3d.isOn && clip.scenes && !this.whyNo3d);
  }

  start(clip) {
    this.track?.close();
    this.track = this.wants3d(clip) ? new Track3d(clip) : makeTrack(clip);
    this.track.screen.append(this.tile, this.flag, this.message);
    this.node.replaceChildren(this.track.screen, this.caption);
  }

  // What has loaded keeps playing after its clip is deleted.
  update(clip) {
    const old = this.track.clip;
    this.isGone = !clip;
    clip ??= isGrowing(old) ? { ...old, outcome: undefined } : old;
    this.whyNo3d ??= this.track.failure;
    // It has been drawn, or drawn again in another size.
    const isOtherVideo = !this.is3d && ["undrawn", "kind", "width", "height"].some((name) => clip[name] !== old[name]);
    if (isOtherVideo || this.is3d !== this.wants3d(clip)) this.start(clip);
    // A dump has renamed it, so what failed meanwhile is tried again.
    else if (clip.file !== old.file) this.track.tryAgain();
    this.track.clip = clip;
    this.writeCaption(clip);
  }

  writeCaption(clip) {
    const facts = [
      ["step", clip.step], [`return${soFar(clip)}`, clip.episode_return], ["length", clip.episode_length],
      ["env", clip.env], ["episode", clip.episode], ["camera", clip.camera], ["rank", clip.rank], ["seed", clip.seed],
    ].filter(([, value]) => value != null);
    const hasFile = clip.kind !== "png" && !clip.undrawn && !this.isGone;
    const lacks = [...new Set(this.track.parts?.flatMap((part) => part.lacks))].join(" and ");
    const about3d = view3d.isOn && (this.whyNo3d ?? (lacks && `Only the video shows its ${lacks}.`));
    const notes = [about3d, whyNoPlots(clip)].filter(Boolean).join(" ");
    const signature = `${facts} ${infoText(clip)} ${[...clip.factors]} ${clip.outcome} ${clip.success} ${clip.file} ${clip.width} ${hasFile} ${notes}`;
    const fact = ([name, value]) =>
      element("span", { className: "fact" }, element("span", { className: "quiet" }, `${name} `), valueText(value));
    const note = (text) => (text ? element("span", { className: "fact note quiet" }, text) : "");
    const values = (className, title, map) => {
      const known = [...map].filter(([, value]) => value != null);
      return known.length ? element("span", { className }, element("i", { className: "quiet" }, title), ...known.map(fact)) : "";
    };
    if (signature !== this.signature) {
      const name = this.isAlone ? `Download (${clip.width}×${clip.height}, ${valueText(clip.fps)} fps)` : this.name;
      this.link = element(hasFile ? "a" : "span", { download: downloadName(clip) }, name);
      this.caption.replaceChildren(
        this.isAlone ? "" : element("div", { className: "one-line", title: `${clip.run}: ${fileName(clip)}` }, colourDot(this.colour), this.link),
        ...badges(clip),
        note(notes),
        ...facts.map(fact),
        values("clip-factors", "Before its event: ", clip.factors),
        values("last-info", "At the clip's last step: ", clip.info),
        this.isAlone && hasFile ? this.link : "",
      );
      this.signature = signature;
    }
    this.link.href = fileUrl(clip);
  }

  // Frames the env whose numbers are plotted.
  markTile(source) {
    const { screen, clip } = this.track, { shape } = this;
    if (source) this.track.cell = source.cell;
    const grid = source?.envs.length > 1 && !clip.undrawn && !this.is3d && source.grid;
    this.tile.hidden = !grid;
    if (!grid) return;
    const width = Math.min(screen.clientWidth, screen.clientHeight * shape), height = width / shape;
    const { columns } = grid, gap = (grid.gap * width) / clip.width;
    const across = (width + gap) / columns, down = (height + gap) / Math.ceil(source.envs.length / columns);
    const left = (screen.clientWidth - width) / 2 + across * (source.cell % columns);
    const top = (screen.clientHeight - height) / 2 + down * Math.floor(source.cell / columns);
    Object.assign(this.tile.style, { left: `${left}px`, top: `${top}px`, width: `${across - gap}px`, height: `${down - gap}px` });
  }

  resize() {
    const { screen, clip } = this.track;
    const scale = Math.min(screen.clientWidth / clip.width, screen.clientHeight / clip.height);
    screen.classList.toggle("enlarged", !this.is3d && scale * devicePixelRatio >= 1.5); // else lines get ragged
  }

  describe(time, isPlaying) {
    const { track } = this, { clip } = track;
    const problem = this.currentProblem();
    if (problem !== this.problem) {
      this.message.hidden = !problem;
      this.message.replaceChildren(element("p", {}, ...(problem ? WHAT_TO_DO[problem](clip, track) : [])));
      this.problem = problem;
    }
    const sinceEvent = track.frames ? track.frameAt(time) - clip.event_frame : NaN;
    const atEvent = sinceEvent >= 0 && sinceEvent <= (isPlaying ? clip.fps / 3 : 0);
    const atEnd = track.frames > 0 && time >= track.duration;
    const event = [clip.event, clip.cause].filter(Boolean).join(": ");
    setText(this.flag, atEvent ? event : (track.note ?? this.state(atEnd)));
    this.flag.classList.toggle("event", atEvent);
  }

  currentProblem() {
    const { problem, clip } = this.track;
    if (problem === "asking") return this.problem;
    if (this.is3d || (!problem && !clip.undrawn)) return null;
    if (clip.isLive) return "only3d";
    return this.isGone ? "gone" : (problem ?? "undrawn");
  }

  state(atEnd) {
    if (this.isGone) return "deleted";
    if (this.track.clip.isLive) return live.note;
    if (this.is3d && this.track.isWaiting) return "loading";
    if (atEnd && isGrowing(this.track.clip)) return "waiting for frames";
    if (atEnd) return this.isAlone ? "" : "ended";
    return this.track.frames || this.problem ? "" : "loading";
  }
}
