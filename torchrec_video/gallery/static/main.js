// Joins the parts: the address and the library say what the cards, the chart and the player show.

let putInOrder;

function showClips(keepPlace) {
  const top = cards.node.getBoundingClientRect().top;
  const { clips, order, runNames, causeColours, showsInfo, sortedBy, isUnderstood, areChosen } = applyFilters();
  const total = library.clips.size;
  putInOrder = order;
  const part = clips.length < total ? `${clips.length.toLocaleString("en")} of ` : "";
  setText($("count"), part + counted(total, "clip"));
  $("empty").hidden = total > 0;
  $("wrong-folder").hidden = library.counts.size > 0;
  $("filters").hidden = !total;
  showProblems();
  showRates(clips, runNames, areChosen);
  showUndrawn(clips);
  showCharts(clips, runNames, causeColours);
  showNoMatch(total > 0 && !clips.length, isUnderstood);
  // What is above the cards may have changed its height.
  if (keepPlace && top < 0) scrollBy(0, cards.node.getBoundingClientRect().top - top);
  cards.set(clips, { keepPlace, runNames, causeColours, showsInfo, sortedBy });
  place.noteAnew();
  request.update();
}

function showCharts(clips, runNames, causeColours) {
  causes.set(runNames, causeColours);
  factorsPanel.set();
  picked.show();
  // Or a click on a stretch without clips would widen the plots under the mouse.
  const keepsItsRoom = causes.names.length > 0 && [...library.clips.values()].some((clip) => Number.isFinite(clip.episode_return));
  chart.set(clips, runNames, causes.recorders, keepsItsRoom);
  const charted = new Set([...chart.clips, ...causes.recorders.map(({ counts }) => counts)].map(({ run }) => run));
  const runs = runNames.size > 1 ? [...runNames.keys()].filter((run) => charted.has(run)) : [];
  $("legend").replaceChildren(...runs.map((run) => runKey(run, runNames)));
  drawCharts();
}

function drawCharts() {
  causes.draw();
  chart.draw();
  factorsPanel.draw();
}

function showNoMatch(isShown, isUnderstood) {
  const lacking = picked.lackingClips();
  $("no-match").hidden = !isShown;
  $("few-clips").hidden = !lacking;
  let title = "No clip matches";
  if (lacking) title = lacking === "cause" ? "That cause has no clip" : `This ${lacking} has no clip of that cause`;
  setText($("no-match-title"), isUnderstood ? title : "Part of the filter was not understood");
}

function showUndrawn(clips) {
  const undrawn = clips.filter((clip) => clip.undrawn), ways = new Set(undrawn.map((clip) => clip.howToDraw));
  $("undrawn-note").hidden = !undrawn.length;
  const how = ways.size === 1 ? undrawn[0].howToDraw : "Open one to see how to draw it.";
  const text = `${counted(undrawn.length, "clip")} ${undrawn.length === 1 ? "is" : "are"} not drawn yet. ${how}`;
  // Replacing it would undo a selection of its command.
  if ($("undrawn-note").textContent !== text.replaceAll("`", "")) $("undrawn-note").replaceChildren(...sentenceNodes(text));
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

// A link made while another folder was served has other names for the same clips and run.
async function translateLink() {
  const changes = {}, run = address.get("run"), hash = location.hash;
  for (const name of ["open", "chosen"]) {
    const ids = address.ids(name);
    if (!isServed || present(ids).length === ids.length) continue;
    const found = await Promise.all(ids.map((id) => (library.clips.has(id) ? id
      : server.read(server.url(`clips/${encodeURIComponent(id)}/current`), "text").catch(() => id))));
    if (`${found}` !== `${ids}`) changes[name] = found.join(" ");
  }
  const runs = [...cards.runNames.keys()], same = runs.filter((other) => other.endsWith(`/${run}`) || run.endsWith(`/${other}`));
  if (run && !runs.includes(run) && same.length === 1) changes.run = same[0];
  if (location.hash === hash && Object.keys(changes).length) address.set(changes);
  return location.hash !== hash && "open" in changes;
}

async function followLink() {
  if (!(await translateLink())) showPlayer();
}

function showPlayer() {
  const ids = address.ids("open"), clips = present(ids).map((id) => library.clips.get(id));
  live.stop();
  if (clips.length) player.open(clips);
  // After the player has opened, so that it lies above that.
  const which = clips.length ? "One of the link's clips" : "That clip";
  if (clips.length < ids.length) toast(`${which} is not in these folders. The link may be for another, or Keep may have deleted it.`);
  if (clips.length) return showNeighbours();
  const last = player.panes.length === 1 ? player.tracks[0].clip.id : null;
  player.stop();
  player.node.close();
  if (ids.length) address.set({ open: "" });
  if (last && document.activeElement !== chart.canvas && cards.indexOf(last) >= 0) cards.focus(cards.indexOf(last));
}

function showNeighbours() {
  // A clip that was deleted, or that the filter hides, still has a place in the order.
  const clip = player.tracks[0]?.clip;
  const clips = !clip || cards.indexOf(clip.id) >= 0 ? cards.clips : putInOrder([...cards.clips, clip]);
  const index = clips.findIndex(({ id }) => id === clip?.id);
  for (const [id, offset] of [["previous", -1], ["next", 1]]) {
    const neighbour = index < 0 ? undefined : clips[index + offset];
    Object.assign($(id), { hidden: player.panes.length > 1 || Boolean(live.clip), disabled: !neighbour });
    $(id).onclick = () => address.set({ open: neighbour.id });
  }
}

function closePlayer() {
  if (history.state?.isOwnPage) history.back();
  else address.set({ open: "" });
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
  if ([...FILTER_NAMES, "sort", "order", "pair"].some((name) => names.has(name))) showClips(false);
  cards.draw();
  showChosen();
  if (!names.has("open")) return;
  if (present(address.ids("open")).length < address.ids("open").length) followLink();
  else showPlayer();
};

$("compare").onclick = () => address.set({ open: present(address.ids("chosen")).join(" ") }, true);
$("clear-chosen").onclick = () => address.set({ chosen: "" });
$("record").onclick = () => request.send();
$("more-causes").onclick = () => {
  causes.showsAll = !causes.showsAll;
  drawCharts();
  cards.draw();
};
$("more-factors").onclick = () => {
  factorsPanel.showsAll = !factorsPanel.showsAll;
  factorsPanel.draw();
  cards.draw();
};
$("factors").ontoggle = () => {
  if (!library.isLoaded) return; // it also fires as the page opens
  factorsPanel.draw();
  cards.draw();
};
$("help").onclick = () => $("keys").showModal();
$("close").onclick = () => player.node.close();
player.node.onclose = () => {
  if (player.node.open) return;
  if (live.clip) live.stop();
  else if (address.get("open")) closePlayer();
};
for (const dialog of [player.node, $("keys")]) {
  dialog.addEventListener("mousedown", ({ clientX: x, clientY: y, target }) => {
    const box = dialog.getBoundingClientRect();
    if (target === dialog && (x < box.left || x > box.right || y < box.top || y > box.bottom)) dialog.close();
  });
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const page = document.documentElement;
prefersDark.onchange = () => {
  chart.draw();
  numbers.rebuild();
};
$("theme").onclick = () => {
  const isDark = page.dataset.theme ? page.dataset.theme === "dark" : prefersDark.matches;
  page.dataset.theme = isDark ? "light" : "dark";
  chart.draw();
  localStorage.setItem("torchrec_video.theme", page.dataset.theme);
};

addEventListener("resize", () => {
  drawCharts();
  place.followResize();
});

addEventListener("keydown", (event) => {
  if ($("keys").open) return;
  if (event.key === "?" && event.target !== $("search")) return $("keys").showModal();
  if (player.node.open) return onPlayerKey(event);
  const toCards = () => cards.focus(cards.indexOf(cards.currentId));
  if (event.target === $("search")) return onKey(event, { Enter: toCards, ArrowDown: toCards });
  if (event.target.matches("select")) return;
  onKey(event, {
    "/": () => $("search").select(), c: () => $("compare").click(), r: isServed && (() => request.send()),
    ArrowRight: toCards, ArrowLeft: toCards, ArrowDown: toCards,
  });
});

page.dataset.mode = isServed ? "served" : "exported";
$("title").textContent = setup.folders.join(", ");
document.title = `${$("title").textContent} · clips`;
$("record").hidden = !isServed;
if (setup.choice) {
  const { conditions, leftOut } = setup.choice;
  $("choice").append("This page has only the clips where ", element("code", {}, conditions.join(" and ")),
    `, which leaves out ${counted(leftOut, "other")}. The counts and the success rate are of the whole run.`);
  $("choice").hidden = false;
}
server.onChange = (isBack) => {
  setText($("connection"), server.trouble || "live");
  setText($("player-connection"), server.trouble);
  $("connection").classList.toggle("lost", Boolean(server.trouble));
  if (isBack) player.reconnect();
};
library.follow(() => {
  const isFirst = !$("count").textContent;
  showClips(true);
  showChosen();
  if (isFirst) {
    place.restore();
    followLink();
  }
  player.update();
  showNeighbours();
});
// Last, because a browser that blocks storage throws here.
const theme = localStorage.getItem("torchrec_video.theme");
if (theme) {
  page.dataset.theme = theme;
  chart.draw();
}
