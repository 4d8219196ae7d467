// Live: the newest steps of a running job, in the player.

const LIVE_POLL_MILLISECONDS = 250, LIVE_PATIENCE_MILLISECONDS = 10000;
const LIVE_STATES = {
  "no answer": "No job answers. It may have ended, or its env is not stepping now.",
  "no states": "This job keeps no states to show. Live needs an env of MuJoCo or Isaac Lab, under run or with Replay.mujoco() and an Event.",
  failed: "The job cannot put its states into 3D. Its own messages say why, once it has saved a clip.",
  paused: "The job has paused.",
  ended: "The job has ended.",
};

const live = {
  turn: null, // while it is on
  clip: null, // the snapshot in the player

  async start() {
    const turn = (this.turn = {}), began = performance.now(), run = address.get("run");
    let source = "", version = "";
    this.say("Waiting for the job.");
    for (; turn === this.turn; await sleep(LIVE_POLL_MILLISECONDS)) {
      if (document.hidden) continue;
      const response = await server.ask(server.url("live", { ...(run && { run }), source, version }), { method: "POST" });
      const answer = await (response?.ok ? response.json() : response?.text())?.catch(() => null);
      if (turn !== this.turn || !answer) continue;
      const { state, clip } = answer;
      // A recorder with no states may answer before the one that has them.
      const isEarly = !source && !clip && performance.now() < began + LIVE_PATIENCE_MILLISECONDS / (state === "no states" ? 2 : 1);
      if (!state || !isEarly) this.say(state ? (LIVE_STATES[state] ?? "") : answer);
      source = answer.source ?? source;
      // A snapshot that the user has paused stays.
      if (!clip || (this.clip && !player.isPlaying)) continue;
      version = clip.id;
      await this.show(prepared(clip), turn);
    }
  },

  async show(clip, turn) {
    clip.envs = await loadEnvs(clip).catch(() => null);
    if (turn !== this.turn) return;
    const before = this.clip, [track] = player.tracks;
    this.clip = clip;
    if (!before) {
      $("live-status").hidden = true;
      player.open([clip]);
      return showNeighbours();
    }
    // It goes on from the frame that it has reached, or as near to that as the snapshot goes back.
    const unseen = clip.framesSoFar - before.framesSoFar + player.lastFrame - player.frame;
    if (clip.envs && track instanceof Track3d) track.show(clip, clip.envs);
    player.update();
    const passing = Math.floor(view3d.seconds * clip.fps); // while the first is drawn
    player.seek(unseen < 0 ? 0 : player.lastFrame - Math.max(0, unseen - passing));
  },

  say(text) {
    this.note = text;
    setText($("live-status").firstElementChild, text);
    $("live-status").hidden = Boolean(this.clip) || !text;
  },

  stop() {
    if (this.clip) player.stop();
    this.turn = this.clip = null;
    $("live-status").hidden = true;
  },
};

$("live").onclick = () => live.start();
$("live-status").lastElementChild.onclick = () => live.stop();
