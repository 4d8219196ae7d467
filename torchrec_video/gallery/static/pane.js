// A track with its caption, and the words over its picture.

const WHAT_TO_DO = {
  gone: () => ["This clip is no longer in its folder. Keep may have deleted it, or a dump renamed it."],
  offline: () => ["There is no connection to the server. The clip plays on when it is back."],
  refused: (_, track) => [track.refusal],
  unplayable: (clip) => [
    element("b", {}, "This clip cannot be played here."),
    isServed ? "" : " Its file may be gone: export the folder again. Or else:",
    " It may be damaged, or lossless, or in a codec that this browser lacks. ",
    clip.kind === "png" ? "Open its frames" : element("a", { href: fileUrl(clip), download: fileName(clip) }, "Download it"),
    " for another player, or convert it with ",
    element("code", {}, "torchrec-video compare CLIP --out clip.webm"),
  ],
};

// Firefox gives wrong times to the B-frames around the end of an MP4's fragment.
const mayLag = (clip) => clip.kind === "mp4" && navigator.userAgent.includes("Firefox/");

class Pane {
  flag = element("div", { className: "flag one-line" });
  message = element("div", { className: "message", role: "alert", hidden: true });
  caption = element("figcaption");

  constructor(clip, isAlone, colour) {
    Object.assign(this, { isAlone, colour });
    this.track = makeTrack(clip);
    this.track.screen.append(this.flag, this.message);
    this.node = element("figure", { className: "pane" }, this.track.screen, this.caption);
    this.update(clip);
  }

  // What has loaded keeps playing after its clip is deleted.
  update(clip) {
    this.isGone = !clip;
    if (!clip) return;
    // A dump has renamed it, so what failed meanwhile is tried again.
    if (clip.file !== this.track.clip.file) this.track.tryAgain();
    this.track.clip = clip;
    const facts = [
      ["step", clip.step], [`return${soFar(clip)}`, clip.episode_return], ["length", clip.episode_length],
      ["env", clip.env], ["episode", clip.episode], ["camera", clip.camera], ["rank", clip.rank], ["seed", clip.seed],
    ].filter(([, value]) => value != null);
    const signature = `${facts} ${infoText(clip)} ${clip.outcome} ${clip.success}`;
    const fact = ([name, value]) =>
      element("span", { className: "fact" }, element("span", { className: "quiet" }, `${name} `), valueText(value));
    const info = [...clip.info].filter(([, value]) => value != null);
    if (signature !== this.signature) {
      const name = this.isAlone ? `Download (${clip.width}×${clip.height}, ${valueText(clip.fps)} fps)` : `${clip.run}: ${fileName(clip)}`;
      this.link = element(clip.kind === "png" ? "span" : "a", { download: fileName(clip) }, name);
      this.caption.replaceChildren(
        this.isAlone ? "" : element("div", { className: "one-line", title: name }, colourDot(this.colour), this.link),
        ...badges(clip),
        ...facts.map(fact),
        info.length ? element("span", { className: "last-info" }, element("i", { className: "quiet" }, "At the clip's last step: "), ...info.map(fact)) : "",
        this.isAlone && clip.kind !== "png" ? this.link : "",
        mayLag(clip) ? element("span", { className: "fact quiet" }, "In Firefox an MP4's picture may be up to three frames behind.") : "",
      );
      this.signature = signature;
    }
    this.link.href = fileUrl(clip);
  }

  resize() {
    const { screen, clip } = this.track;
    const scale = Math.min(screen.clientWidth / clip.width, screen.clientHeight / clip.height);
    screen.classList.toggle("enlarged", scale * devicePixelRatio >= 1.5); // else lines get ragged
  }

  describe(time, isPlaying) {
    const { track } = this, { clip } = track;
    const problem = track.problem === "asking" ? this.problem : track.problem && (this.isGone ? "gone" : track.problem);
    if (problem !== this.problem) {
      this.message.hidden = !problem;
      this.message.replaceChildren(element("p", {}, ...(problem ? WHAT_TO_DO[problem](clip, track) : [])));
      this.problem = problem;
    }
    const sinceEvent = track.frames ? track.frameAt(time) - clip.event_frame : NaN;
    const atEvent = sinceEvent >= 0 && sinceEvent <= (isPlaying ? clip.fps / 3 : 0);
    const atEnd = track.frames > 0 && time >= track.duration;
    const words = isGrowing(clip) ? "waiting for frames" : this.isAlone ? "" : "ended";
    const state = this.isGone ? "deleted" : atEnd ? words : track.frames || problem ? "" : "loading";
    setText(this.flag, atEvent ? clip.event : (track.note ?? state));
    this.flag.classList.toggle("event", atEvent);
  }
}
