// A clip's fields by name: as text, in a filter and as a sort key. The names are those of `list`.

const SHORT_NAMES = new Map([
  ["return", "episode_return"], ["length", "episode_length"], ["frames", "num_frames"],
  ["folder", "run"],
]);
const FIELDS = new Set([
  ...SHORT_NAMES.values(), "created", "file", "tag", "step", "fps", "height", "width", "camera",
  "env", "episode", "outcome", "terminated", "truncated", "complete", "event", "event_frame",
  "rank", "worker",
]);
const ORDERS = {
  "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b,
};
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const collator = new Intl.Collator("en", { numeric: true });

// JSON has no NaN or infinity, so they arrive as text.
const fromText = (text) => Number(text.replace("inf", "Infinity"));
function decoded(value) {
  if (Array.isArray(value)) return value.map(decoded);
  return value?.float ? fromText(value.float) : value;
}

function prepared(clip) {
  if (typeof clip.episode_return === "string") clip.episode_return = fromText(clip.episode_return);
  clip.info = new Map(Object.entries(clip.info).map(([name, value]) => [name, decoded(value)]));
  return clip;
}

// A function that reads the named field of a clip, or undefined if no clip has one.
function reader(name, infoNames) {
  const field = SHORT_NAMES.get(name.toLowerCase()) ?? name.toLowerCase();
  const isUsers = infoNames.has(name) && ["run", "created"].includes(field); // `list` has neither
  if (FIELDS.has(field) && !isUsers) return (clip) => clip[field];
  const key = [name, name.replace(/^info\./, "")].find((key) => infoNames.has(key));
  return key === undefined ? undefined : (clip) => clip.info.get(key);
}

function valueText(value) {
  if (Array.isArray(value)) return `[${value.map(valueText).join(", ")}]`;
  if (typeof value !== "number") return String(value ?? "-");
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "inf").toLowerCase();
  if (Math.abs(value) >= 1000 && Math.abs(value) < 1e16) return grouped.format(value);
  const rounded = Number(value.toPrecision(4));
  return rounded && Math.abs(rounded) < 1e-3 ? rounded.toExponential() : String(rounded);
}

const infoText = (clip) => [...clip.info].map(([name, v]) => `${name} ${valueText(v)}`).join(" · ");

function badges(clip) {
  const badge = (kind, text) => text && element("span", { className: `badge ${kind}` }, text);
  return [badge(clip.outcome, clip.outcome), badge("event", clip.event)].filter(Boolean);
}

function searchText(clip) {
  clip.words ??= [clip.run, clip.file, clip.tag, clip.camera, clip.outcome, clip.event]
    .concat(infoText(clip)).join(" ").toLowerCase();
  return clip.words;
}

// Turns 'return < 0 tag="my run" fell' into tests of a clip. A bad part is named and left out.
function parseFilter(text, infoNames) {
  const tests = [], problems = [];
  const parts = /(?:("[^"]*"|[^\s<>=!~"]+)\s*(<=|>=|!=|==|=|<|>|~)\s*)?("[^"]*"?|'[^']*'?|\S+|$)/g;
  const unquoted = (part) => part.replace(/^["']|["']$/g, "");
  for (const [, name, sign, rest] of text.replace(/[“”]/g, '"').replace(/[‘’]/g, "'").matchAll(parts)) {
    const wanted = unquoted(rest).toLowerCase();
    if (!wanted) continue; // still being typed
    if (!sign) {
      tests.push((clip) => searchText(clip).includes(wanted));
      continue;
    }
    const read = reader(unquoted(name), infoNames);
    const number = fromText(wanted.replace("−", "-").replace(/(?<=[1-9]\d*)[,_](?=\d{3}\b)/g, ""));
    if (!read) {
      const known = ["step", "return", "length", "env", "episode", "tag", "event", ...infoNames];
      problems.push(`No clip has a field ${name}. Try ${known.join(", ")}.`);
    } else if (sign in ORDERS && Number.isNaN(number)) {
      problems.push(`${name}${sign} needs a number, such as 0.5 or 1e6.`);
    } else {
      tests.push((clip) => meets(read(clip), sign, wanted, number));
    }
  }
  return { tests, problems };
}

// An integer that JavaScript would round arrives as its digits.
const isNumeric = (value) => ["number", "boolean"].includes(typeof value) || (typeof value === "string" && /^-?\d{16,}$/.test(value));

function meets(value, sign, wanted, number) {
  if (typeof value === "boolean" && !Number.isNaN(number)) value = Number(value);
  if (sign in ORDERS) return isNumeric(value) && ORDERS[sign](Number(value), number);
  if (value == null) return sign !== "~" && ["-", "none", "null"].includes(wanted) !== (sign === "!=");
  if (sign === "~") return valueText(value).toLowerCase().includes(wanted);
  // A number also equals the digits that a card shows for it.
  const shown = typeof value === "number" && Math.abs(value) < 1000 && Number(value.toPrecision(4));
  const isEqual = value === number || shown === number || valueText(value).toLowerCase() === wanted;
  return isEqual !== (sign === "!=");
}

// Clips without the field come last in either direction.
function sorted(clips, read, direction) {
  const rows = clips.map((clip) => {
    const value = read(clip), isNumber = isNumeric(value);
    const rank = value == null || Number.isNaN(value) ? 2 : isNumber ? 0 : 1;
    return { clip, rank, value: rank === 1 ? valueText(value) : Number(value) };
  });
  const byValue = (a, b) => (a.rank === 1 ? collator.compare(a.value, b.value) : a.value - b.value);
  const byAge = (a, b) => a.clip.created - b.clip.created || (a.clip.file < b.clip.file ? -1 : 1);
  rows.sort((a, b) => a.rank - b.rank || direction * (byValue(a, b) || byAge(a, b)));
  return rows.map((row) => row.clip);
}
