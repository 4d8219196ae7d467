// Record now, and what became of it.

const ANSWER_MILLISECONDS = 5000;

const request = {
  before: null, // the ids of the clips that had ended

  async send() {
    const run = address.get("run");
    const before = new Set([...library.clips.values()].filter((clip) => !isGrowing(clip)).map((clip) => clip.id));
    const answer = await server.ask(server.url("record", run ? { run } : {}), { method: "POST" });
    this.before = null;
    const why = server.trouble.includes(NEW_TOKEN) ? `Nothing was asked, as ${NEW_TOKEN}` : "The server does not answer. Is it still running?";
    if (!answer?.ok) return this.say(answer ? await answer.text() : why);
    Object.assign(this, { before, run, isLate: false });
    this.update();
    await sleep(ANSWER_MILLISECONDS);
    if (this.before !== before) return;
    this.isLate = true;
    this.update();
  },

  // Only a clip that has ended says whether it was requested, so an open one is never named.
  update() {
    if (!this.before) return;
    const fresh = [...library.clips.values()].filter((clip) => !this.before.has(clip.id) && [clip.run, ""].includes(this.run));
    const clip = fresh.find(({ requested }) => requested);
    if (clip) {
      const open = element("button", { onclick: () => cards.onOpen(clip.id) }, "Open it");
      const undrawn = clip.undrawn ? " It waits to be drawn." : "";
      const hidden = cards.indexOf(clip.id) < 0 ? " The filter hides it." : "";
      return this.say(`Recorded ${clip.run}: ${fileName(clip)}.${undrawn}${hidden} `, open);
    }
    const asked = "Asked for a clip. It is named here once it has ended.";
    if (!this.isLate || fresh.some(isGrowing)) return this.say(asked);
    this.say(`${asked} Only a job that was running then can answer, while its env is stepping, so a finished run never does. `
      + "A run in a subfolder is asked only once it has a clip or counts: until then, use torchrec-video record on that subfolder.");
  },

  say(text, ...controls) {
    if (text === this.text && !$("request").hidden) return;
    const dismiss = () => {
      this.before = null;
      $("request").hidden = true;
    };
    this.text = text;
    $("request").replaceChildren(element("span", {}, text), ...controls, element("button", { onclick: dismiss }, "Dismiss"));
    $("request").hidden = false;
  },
};
