// Joins the parts: the address and the library say what the cards, the chart and the player show.

const ANSWER_MILLISECONDS = 15000;

function showClips(keepPlace) {
  const { clips, runs, hasInfo } = applyFilters(), total = library.clips.size;
  const part = clips.length < total ? `${clips.length.toLocaleString("en")} of ` : "";
  setText($("count"), part + counted(total, "clip"));
  $("empty").hidden = total > 0;
  $("filters").hidden = !total;
  $("no-match").hidden = !total || clips.length > 0;
  chart.set(clips, runs);
  cards.set(clips, { keepPlace, showsFolder: runs.length > 1, showsInfo: hasInfo });
}

function showProblems() {
  const { problems } = library;
  $("problems").hidden = !problems.length;
  setText($("problems").firstChild, `Skipped ${counted(problems.length, "item")}`);
  $("problems").lastChild.replaceChildren(...problems.slice(0, 50).map((text) => element("li", {}, text)));
}

const present = (ids) => ids.filter((id) => library.clips.has(id));

function showChosen() {
  const count = present(address.ids("chosen")).length;
  $("chosen").hidden = !count;
  $("compare").disabled = count < 2;
  setText($("chosen-count"), count === 1 ? "Choose another" : `${count} chosen`);
}

function showPlayer() {
  const ids = address.ids("open"), clips = present(ids).map((id) => library.clips.get(id));
  if (clips.length < ids.length) toast("That clip is no longer in its folder. Keep may have deleted it.");
  if (clips.length) {
    player.open(clips);
    return showNeighbours();
  }
  const last = player.panes.length === 1 ? player.tracks[0].clip.id : null;
  player.stop();
  player.node.close();
  if (ids.length) address.set({ open: "" });
  if (last && document.activeElement !== chart.canvas && cards.indexOf(last) >= 0) cards.focus(cards.indexOf(last));
}

function showNeighbours() {
  const index = cards.indexOf(address.get("open"));
  for (const [id, offset] of [["previous", -1], ["next", 1]]) {
    const neighbour = index < 0 ? undefined : cards.clips[index + offset];
    Object.assign($(id), { hidden: player.panes.length > 1, disabled: !neighbour });
    $(id).onclick = () => address.set({ open: neighbour.id });
  }
}

function closePlayer() {
  if (history.state?.isOwnPage) history.back();
  else address.set({ open: "" });
}

async function requestClip() {
  const run = address.get("run"), before = new Set(library.clips.keys());
  const query = run ? `?${new URLSearchParams({ run })}` : "";
  const answer = await fetch(`record${query}`, { method: "POST" }).catch(() => null);
  if (!answer?.ok) return toast(answer ? await answer.text() : "The server does not answer. Is it still running?");
  toast("Asked for a clip. It appears here once it has frames.");
  await sleep(ANSWER_MILLISECONDS);
  if ([...library.clips.keys()].every((id) => before.has(id)) && !document.hidden) {
    toast("No clip so far. A job answers only while its env is stepping, and only for its own folder.");
  }
}

cards.onOpen = chart.onOpen = (id) => address.set({ open: id }, true);
cards.onChoose = (id) => {
  const chosen = present(address.ids("chosen"));
  if (chosen.includes(id)) chosen.splice(chosen.indexOf(id), 1);
  else if (chosen.length < MAX_CHOSEN) chosen.push(id);
  else toast("Four clips are the most that play together.");
  address.set({ chosen: chosen.join(" ") });
};
address.onChange = (names) => {
  if (!library.isLoaded) return;
  if ([...FILTER_NAMES, "sort", "order"].some((name) => names.has(name))) showClips(false);
  cards.draw();
  showChosen();
  if (names.has("open")) showPlayer();
};

$("compare").onclick = () => address.set({ open: present(address.ids("chosen")).join(" ") }, true);
$("clear-chosen").onclick = () => address.set({ chosen: "" });
$("record").onclick = requestClip;
$("help").onclick = () => $("keys").showModal();
$("close").onclick = () => player.node.close();
player.node.onclose = () => !player.node.open && address.get("open") && closePlayer();
for (const dialog of [player.node, $("keys")]) {
  dialog.addEventListener("pointerdown", ({ clientX: x, clientY: y, target }) => {
    const box = dialog.getBoundingClientRect();
    if (target === dialog && (x < box.left || x > box.right || y < box.top || y > box.bottom)) dialog.close();
  });
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const page = document.documentElement;
prefersDark.onchange = () => chart.draw();
$("theme").onclick = () => {
  const isDark = page.dataset.theme ? page.dataset.theme === "dark" : prefersDark.matches;
  page.dataset.theme = isDark ? "light" : "dark";
  chart.draw();
  localStorage.setItem("torchrec_video.theme", page.dataset.theme);
};

addEventListener("keydown", (event) => {
  if ($("keys").open) return;
  if (event.key === "?" && event.target !== $("search")) return $("keys").showModal();
  if (player.node.open) return onPlayerKey(event);
  const toCards = () => cards.focus(cards.indexOf(cards.currentId));
  if (event.target === $("search")) return onKey(event, { Enter: toCards, ArrowDown: toCards });
  if (event.target.matches("select")) return;
  onKey(event, {
    "/": () => $("search").select(), c: () => $("compare").click(), r: isServed && requestClip,
    ArrowRight: toCards, ArrowLeft: toCards, ArrowDown: toCards,
  });
});

page.dataset.mode = isServed ? "served" : "exported";
$("title").textContent = setup.folders.join(", ");
document.title = `${$("title").textContent} · clips`;
$("record").hidden = !isServed;
library.follow(
  () => {
    const isFirst = !$("count").textContent;
    showProblems();
    showClips(true);
    showChosen();
    if (isFirst) showPlayer();
    player.update();
    showNeighbours();
  },
  (isConnected) => {
    setText($("connection"), isConnected ? "live" : "no connection: is the server running, and the tunnel?");
    $("connection").classList.toggle("lost", !isConnected);
  },
);
// Last, because a browser that blocks storage throws here.
const theme = localStorage.getItem("torchrec_video.theme");
if (theme) (page.dataset.theme = theme), chart.draw();
