// The controls above the cards, and the clips that they leave.

const MENUS = {
  run: "All folders", tag: "All tags", outcome: "Any outcome", event: "Any event or none", cause: "Any cause", success: "Any result",
};
const ON_EVERY_CARD = ["created", "step", "return", "outcome", "event", "file"];
const FILTER_NAMES = ["filter", "steps", "groups", ...Object.keys(MENUS)];

function menuValue(clip, name) {
  if (name === "cause") return countedName(clip);
  if (name !== "success") return clip[name];
  if (clip.success == null) return undefined;
  return clip.success ? "success" : "failure";
}

// A run or a cause may have counts and no clip.
function menuValues(clips, name) {
  const values = new Set(clips.map((clip) => menuValue(clip, name)));
  for (const counts of library.counts.values()) {
    if (name === "run") values.add(counts.run);
    if (name === "cause") counts.events.forEach((_, cause) => values.add(cause));
  }
  if (name === "run") for (const { run } of library.rates) values.add(run);
  return values;
}

function setOptions(select, options, value) {
  if (!options.some(([option]) => option === value)) options = [...options, [value, value]];
  const signature = JSON.stringify(options);
  if (select.dataset.options !== signature) { // rebuilding it would close a menu that is open
    select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
    select.dataset.options = signature;
  }
  if (select.value !== value) select.value = value;
}

// Shows the address's choices in the controls, and returns what they select.
function applyFilters() {
  const all = [...library.clips.values()];
  const names = givenNames(all), { infoNames } = names;
  const { tests, problems, hints } = parseFilter(address.get("filter"), all, names);
  const steps = pickedSteps(), groups = pickedGroups();
  if (steps) tests.push((clip) => isAmongSteps(countedStep(clip), steps));
  if (groups) tests.push((clip) => isInGroups(clip, groups));
  let runNames, causeColours;
  for (const [name, any] of Object.entries(MENUS)) {
    const values = menuValues(all, name), wanted = address.get(name);
    const choices = [...values].filter(Boolean).sort(collator.compare);
    let texts = choices.map((value) => [value, value]);
    if (name === "run") {
      runNames = shortNames(choices);
      texts = runNames;
    } else if (name === "cause") {
      causeColours = new Map(choices.map((value, index) => [value, causeColour(index)]));
      texts = choices.map((value) => [value, shortCause(value, choices)]);
    }
    setOptions($(name), [["", any], ...texts], wanted);
    // Without causes, their menu would repeat that of the events.
    const isUseful = values.size > 1 && (name !== "cause" || choices.some((value) => value.includes("/")));
    $(name).hidden = !isUseful && !wanted;
    if (wanted) tests.push((clip) => menuValue(clip, name) === wanted);
  }
  if ($("search").value !== address.get("filter")) $("search").value = address.get("filter");
  $("search").ariaInvalid = all.length > 0 && problems.length > 0;

  const sort = address.get("sort") || "created", isRising = address.get("order") === "up";
  const fields = ["step", "return", "length", "episode", "outcome", "event", "file"];
  fields.push(...INFO_FIRST.filter((name) => all.some((clip) => clip[name] != null)));
  setOptions($("sort"), [
    ["created", "By time"], ...fields.map((name) => [name, `By ${name}`]),
    ...[...infoNames].map((name) => [`info.${name}`, `By ${name}`]),
  ], sort);
  const words = sort === "created" ? ["↓ Newest first", "↑ Oldest first"] : ["↓ Highest first", "↑ Lowest first"];
  setText($("order"), words[Number(isRising)]);
  const kept = all.filter((clip) => tests.every((test) => test(clip)));
  const read = sort === "created" ? null : (reader(sort, names) ?? (() => null)), name = sort.replace(/^info\./, "");
  const order = (clips) => sorted(clips, read, isRising ? 1 : -1);
  const isUnsorted = read && kept.length && kept.every((clip) => read(clip) == null);
  if (isUnsorted) hints.push(`None of these clips has a value for ${name}, so they are oldest first.`);
  setText($("search-problem"), all.length ? [...problems, ...hints].join(" ") : "");
  return {
    clips: order(kept), order, runNames, causeColours, isUnderstood: !problems.length,
    // A folder's own rate holds while all its clips are shown.
    areChosen: tests.length > (address.get("run") ? 1 : 0),
    showsInfo: infoNames.size > 0 || all.some((clip) => clip.success != null),
    sortedBy: ON_EVERY_CARD.includes(sort) ? null : { name, read },
  };
}

$("search").oninput = () => address.set({ filter: $("search").value });
for (const name of [...Object.keys(MENUS), "sort"]) {
  $(name).onchange = () => address.set({ [name]: $(name).value });
}
$("order").onclick = () => address.set({ order: address.get("order") === "up" ? "" : "up" });
$("clear-filters").onclick = () => {
  address.set(Object.fromEntries(FILTER_NAMES.map((name) => [name, ""])));
  $("search").focus();
};
