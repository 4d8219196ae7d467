// Record now, and what became of it.

const ANSWER_MILLISECONDS = 5000;

const request = {
  before: null, // the ids of the clips that were there

  async send() {
    const run = address.get("run"), before = new Set(library.clips.keys());
    const answer = await server.ask(server.url("record", run ? { run } : {}), { method: "POST" });
    this.before = null;
    if (!answer?.ok) return this.say(answer ? await answer.text() : "The server does not answer. Is it still running?");
    Object.assign(this, { before, run, isLate: false });
    this.update();
    await sleep(ANSWER_MILLISECONDS);
    if (this.before === before) (this.isLate = true), this.update();
  },

  // Only a finished clip says whether it was requested, so an open one may be the answer.
  update() {
    if (!this.before) return;
    const fresh = [...library.clips.values()].filter((clip) => !this.before.has(clip.id) && [clip.run, ""].includes(this.run));
    const clip = fresh.find(({ requested }) => requested) ?? fresh.find(isGrowing);
    if (clip) {
      const open = element("button", { onclick: () => cards.onOpen(clip.id) }, "Open it");
      const hidden = cards.indexOf(clip.id) < 0 ? " The filter hides it." : "";
      return this.say(`${clip.requested ? "Recorded" : "Recording"} ${clip.run}: ${fileName(clip)}.${hidden} `, open);
    }
    this.say(this.isLate
      ? "No clip so far. A job answers only while its env is stepping, so a finished run never does. "
        + "A run in a subfolder is asked only once it has a clip: until then, use torchrec-video record on that subfolder."
      : "Asked for a clip. It appears here once it has frames.");
  },

  say(text, ...controls) {
    if (text === this.text && !$("request").hidden) return;
    const dismiss = () => ((this.before = null), ($("request").hidden = true));
    this.text = text;
    $("request").replaceChildren(element("span", {}, text), ...controls, element("button", { onclick: dismiss }, "Dismiss"));
    $("request").hidden = false;
  },
};
