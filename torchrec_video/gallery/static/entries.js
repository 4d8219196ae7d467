// Which entries share a plot, and the menu that chooses the plots.

const MAX_PLOTS_AT_FIRST = 12, MAX_UNASKED_VALUES = 2 ** 24, MIN_NAMES_WITH_PREFIX = 3;
const BUILT_IN = ["reward", "return", "episode_step", "terminated", "truncated"];
const isState = (name) => name === "state" || name.startsWith("state/");
// The user's own entries, then the built-in ones, then the states.
const rankOfName = (name) => (isState(name) ? BUILT_IN.length : BUILT_IN.indexOf(name));
const isUnasked = (entry) => !isState(entry.name) && entry.frames * entry.cells * entry.width <= MAX_UNASKED_VALUES;

// What one plot shows: the elements of one entry. Each is a column.
class VectorSubject {
  isMapping = false;

  // The entries are those of this name, from each clip that has one.
  constructor(name, entries) {
    Object.assign(this, { name, entries });
    this.widest = entries.reduce((a, b) => (b.width > a.width ? b : a));
    this.width = this.widest.width;
  }

  label(column) {
    return this.widest.label(column);
  }

  // The entry and the element that hold a column in one clip.
  locate(source, column) {
    return { entry: source.entries.get(this.name), index: column };
  }

  columnOf(entry, index) {
    return index;
  }
}

// Or a mapping's single numbers, such as the reward terms.
class MappingSubject {
  isMapping = true;

  constructor(name, entries, prefix) {
    Object.assign(this, { name, entries, prefix });
    this.names = [...new Set(entries.map((entry) => entry.name))];
    this.width = this.names.length;
  }

  label(column) {
    return this.names[column].slice(this.prefix.length);
  }

  locate(source, column) {
    return { entry: source.entries.get(this.names[column]), index: 0 };
  }

  columnOf(entry) {
    return this.names.indexOf(entry.name);
  }
}

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// "terms/reward/" of a nested key. Gymnasium's terms are flat, and begin with "reward_".
function prefixOf(name) {
  if (BUILT_IN.includes(name)) return "";
  return name.slice(0, name.includes("/") ? name.lastIndexOf("/") + 1 : name.indexOf("_") + 1);
}

// A mapping of terms and the action come first, because they are what most often explains a fall.
function subjectsOf(entries) {
  const byName = groupedBy(entries.filter((entry) => !entry.problem), (entry) => entry.name);
  const isSingle = (name) => byName.get(name).every((entry) => entry.width === 1);
  const mappings = groupedBy([...byName.keys()].filter(isSingle), prefixOf);
  const subjects = [];
  for (const [name, own] of byName) {
    const prefix = prefixOf(name), isNested = prefix.endsWith("/");
    const members = prefix && isSingle(name) ? mappings.get(prefix) : [];
    if (members.length < (isNested ? 2 : MIN_NAMES_WITH_PREFIX)) {
      subjects.push(new VectorSubject(name, own));
    } else if (name === members[0]) {
      const key = prefix.slice(0, -1), title = isNested && !byName.has(key) ? key : `${prefix}*`;
      subjects.push(new MappingSubject(title, members.flatMap((member) => byName.get(member)), prefix));
    }
  }
  const rank = ({ name, isMapping, entries }) => {
    if (isMapping && !isState(name) && entries[0].kind !== "b1") return -3;
    return name === "action" ? -2 : rankOfName(name);
  };
  return subjects.sort((a, b) => rank(a) - rank(b));
}

const plotMenu = {
  chosen: new Map(), // a subject's name -> whether to show it. It outlasts the clip.
  subjects: [],
  boxes: [],
  onChange: () => {},

  set(subjects) {
    const own = subjects.filter(({ name, entries }) => !BUILT_IN.includes(name) && entries.every(isUnasked));
    this.usual = [...own.slice(0, MAX_PLOTS_AT_FIRST).map(({ name }) => name), "reward", "return"];
    Object.assign(this, { subjects, boxes: [] });
    $("entries").replaceChildren(...this.branches(subjects, 0));
    this.describe();
  },

  isShown({ name }) {
    return this.chosen.get(name) ?? this.usual.includes(name);
  },

  shown() {
    return this.subjects.filter((subject) => this.isShown(subject));
  },

  choose(subjects, isShown) {
    for (const { name } of subjects) this.chosen.set(name, isShown);
    this.describe();
    return this.onChange();
  },

  // A tree of the names' parts, so that one box chooses a whole group.
  branches(subjects, depth) {
    const parts = ({ name }) => name.split("/");
    return [...groupedBy(subjects, (subject) => parts(subject)[depth])].map(([part, group]) => {
      const [first] = group;
      if (group.length === 1) return this.line(group, first.name, parts(first).slice(depth).join("/") || first.name);
      const path = `${parts(first).slice(0, depth + 1).join("/")}/`;
      const inside = element("div", { className: "inside" }, ...this.branches(group, depth + 1));
      return element("div", {}, this.line(group, path, `${part}/`), inside);
    });
  },

  line(group, name, text) {
    const box = element("input", { type: "checkbox", ariaLabel: name, onchange: () => this.choose(group, box.checked) });
    this.boxes.push({ box, group });
    const count = group.reduce((sum, { width }) => sum + width, 0);
    return element("label", { title: name }, box, element("span", { className: "one-line" }, text),
      count > 1 ? element("span", { className: "quiet" }, count.toLocaleString("en")) : null);
  },

  describe() {
    for (const { box, group } of this.boxes) {
      const count = group.filter((subject) => this.isShown(subject)).length;
      box.checked = count === group.length;
      box.indeterminate = count > 0 && count < group.length;
    }
    setText($("plot-count"), `${this.shown().length} of ${counted(this.subjects.length, "plot")}`);
  },
};

addEventListener("pointerdown", ({ target }) => {
  if (!$("plot-menu").contains(target)) $("plot-menu").open = false;
});
