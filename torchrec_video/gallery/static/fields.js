// A clip's fields by name: as text and as a sort key. The names are those of `list`.

const SHORT_NAMES = new Map([
  ["return", "episode_return"], ["length", "episode_length"], ["frames", "num_frames"],
  ["folder", "run"],
]);
const FIELDS = new Set([
  ...SHORT_NAMES.values(), "created", "file", "tag", "step", "fps", "height", "width", "camera",
  "env", "episode", "outcome", "terminated", "truncated", "complete", "event", "event_frame",
  "rank", "worker",
]);
const INFO_FIRST = ["cause", "success", "seed"]; // these were `info`'s names before they were fields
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
  clip.factors = new Map(Object.entries(clip.factors ?? {}));
  return clip;
}

// The names that users and envs have given to the clips' values.
function givenNames(clips) {
  const namesOf = (field) => new Set(clips.flatMap((clip) => [...clip[field].keys()]));
  return { infoNames: namesOf("info"), factorNames: namesOf("factors") };
}

// A function that reads the named field of a clip, or undefined if no clip has one.
function reader(name, { infoNames, factorNames }) {
  const field = SHORT_NAMES.get(name.toLowerCase()) ?? name.toLowerCase();
  if (INFO_FIRST.includes(field)) {
    return (clip) => (clip.info.has(name) ? clip.info.get(name) : clip.info.has(field) ? clip.info.get(field) : clip[field]);
  }
  const isUsers = (infoNames.has(name) || factorNames.has(name)) && ["run", "created"].includes(field); // `list` has neither
  if (FIELDS.has(field) && !isUsers) return (clip) => clip[field];
  const key = [name, name.replace(/^info\./, "")].find((key) => infoNames.has(key));
  if (key !== undefined) return (clip) => clip.info.get(key);
  const factor = [name.replace(/^factors\./, ""), name].find((key) => factorNames.has(key));
  if (factor !== undefined) return (clip) => clip.factors.get(factor);
  const [, list, index] = name.match(/^(.+)\[(-?\d+)\]$/) ?? [], readList = list && reader(list, { infoNames, factorNames });
  return readList ? (clip) => (Array.isArray(readList(clip)) ? readList(clip).at(Number(index)) : undefined) : undefined;
}

function valueText(value) {
  if (Array.isArray(value)) return `[${value.map(valueText).join(", ")}]`;
  if (typeof value !== "number") return String(value ?? "-");
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "inf").toLowerCase();
  if (Math.abs(value) >= 1000 && Math.abs(value) < 1e16) return grouped.format(value);
  const rounded = Number(value.toPrecision(4));
  return rounded && Math.abs(rounded) < 1e-3 ? rounded.toExponential() : String(rounded);
}

// As `list` prints it, which is what conditions compare.
function plainText(value) {
  if (Array.isArray(value)) return `[${value.map(plainText).join(", ")}]`;
  if (!Number.isFinite(value)) return valueText(value);
  if (Number.isInteger(value) && Math.abs(value) < 1e16) return String(value);
  const rounded = Number(value.toPrecision(6)), size = Math.abs(rounded);
  return size < 1e-4 || size >= 1e6 ? rounded.toExponential().replace(/e([+-])(\d)$/, (_, sign, digit) => `e${sign}0${digit}`) : String(rounded);
}

const infoText = (clip) => [...clip.info].map(([name, v]) => `${name} ${valueText(v)}`).join(" · ");
const fileName = (clip) => clip.file.split("/").at(-1);
const hasEnded = (clip) => clip.terminated || clip.truncated;
const soFar = (clip) => (clip.episode_return == null || hasEnded(clip) ? "" : " so far");

function badges(clip, events = [clip.event, clip.cause]) {
  const badge = (kind, text) => text && element("span", { className: `badge ${kind}` }, text);
  const result = clip.success ? badge("success", "✓ success")
    : clip.success === false && (hasEnded(clip) ? badge("failure", "✕ failure") : badge("", "no success yet"));
  return [result, badge(clip.outcome, clip.outcome), ...events.map((name) => badge("event", name))].filter(Boolean);
}

// An integer that JavaScript would round arrives as its digits.
function asNumber(value) {
  if (["number", "boolean"].includes(typeof value)) return Number(value);
  return typeof value === "string" && /^-?\d{16,}$/.test(value) ? BigInt(value) : null;
}

// As in `list`: clips without the field come last in either direction, and ties are oldest first.
// With no `read`, the order is by time.
function sorted(clips, read, direction) {
  const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
  const byAge = (a, b) => a.created - b.created || compare(a.file, b.file);
  if (!read) return [...clips].sort((a, b) => direction * byAge(a, b));
  const rows = clips.map((clip) => {
    const value = read(clip), number = asNumber(value);
    if (value == null || Number.isNaN(value)) return { clip, isMissing: true, isText: false, key: 0 };
    const key = number ?? plainText(value).toLowerCase().replace(/[0-9]+/g, (digits) => digits.padStart(20, "0"));
    return { clip, isMissing: false, isText: number === null, key };
  });
  rows.sort((a, b) => a.isMissing - b.isMissing || direction * (a.isText - b.isText || compare(a.key, b.key)) || byAge(a.clip, b.clip));
  return rows.map((row) => row.clip);
}
