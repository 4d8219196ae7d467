// The controls above the cards, and the clips that they leave.

const MENUS = { run: "All folders", tag: "All tags", outcome: "Any outcome", event: "Any event or none" };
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
  const { tests, problems } = parseFilter(address.get("filter"), infoNames);
  const choices = {};
  for (const [name, any] of Object.entries(MENUS)) {
    const values = new Set(all.map((clip) => clip[name])), wanted = address.get(name);
    choices[name] = [...values].filter(Boolean).sort(collator.compare);
    setOptions($(name), [["", any], ...choices[name].map((value) => [value, value])], wanted);
    $(name).hidden = values.size < 2 && !wanted;
    if (wanted) tests.push((clip) => clip[name] === wanted);
  }
  if ($("search").value !== address.get("filter")) $("search").value = address.get("filter");
  $("search").ariaInvalid = all.length > 0 && problems.length > 0;
  setText($("search-problem"), all.length ? problems.join(" ") : "");

  const sort = address.get("sort") || "created", isRising = address.get("order") === "up";
  const fields = ["step", "return", "length", "episode", "outcome", "event", "file"];
  setOptions($("sort"), [
    ["created", "By time"], ...fields.map((name) => [name, `By ${name}`]),
    ...[...infoNames].map((name) => [`info.${name}`, `By ${name}`]),
  ], sort);
  const words = sort === "created" ? ["↓ Newest first", "↑ Oldest first"] : ["↓ Highest first", "↑ Lowest first"];
  setText($("order"), words[Number(isRising)]);
  const kept = all.filter((clip) => tests.every((test) => test(clip)));
  const clips = sorted(kept, reader(sort, sort === "created" ? new Set() : infoNames) ?? (() => 0), isRising ? 1 : -1);
  return { clips, runs: choices.run, hasInfo: infoNames.size > 0 };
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
