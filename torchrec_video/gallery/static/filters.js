// The controls above the cards, and the clips that they leave.

const MENUS = { run: "All folders", tag: "All tags", outcome: "Any outcome", event: "Any event or none", success: "Any result" };
const ON_EVERY_CARD = ["created", "step", "return", "outcome", "event", "file"];
const menuValue = (clip, name) => (name !== "success" ? clip[name] : clip.success == null ? undefined : clip.success ? "success" : "failure");
const FILTER_NAMES = ["filter", ...Object.keys(MENUS)];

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
  const infoNames = new Set(all.flatMap((clip) => [...clip.info.keys()]));
  const { tests, problems } = parseFilter(address.get("filter"), all, infoNames);
  let runNames;
  for (const [name, any] of Object.entries(MENUS)) {
    const values = new Set(all.map((clip) => menuValue(clip, name))), wanted = address.get(name);
    const choices = [...values].filter(Boolean).sort(collator.compare);
    const texts = name === "run" ? (runNames = shortNames(choices)) : choices.map((value) => [value, value]);
    setOptions($(name), [["", any], ...texts], wanted);
    $(name).hidden = values.size < 2 && !wanted;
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
  const read = sort === "created" ? null : (reader(sort, infoNames) ?? (() => null)), name = sort.replace(/^info\./, "");
  const order = (clips) => sorted(clips, read, isRising ? 1 : -1);
  const isUnsorted = read && kept.length && kept.every((clip) => read(clip) == null);
  const hint = isUnsorted ? [`None of these clips has a value for ${name}, so they are oldest first.`] : [];
  setText($("search-problem"), all.length ? [...problems, ...hint].join(" ") : "");
  setText($("no-match-title"), problems.length ? "Part of the filter was not understood" : "No clip matches");
  return {
    clips: order(kept), order, runNames,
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
