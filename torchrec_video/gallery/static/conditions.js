// The filter's conditions. They follow `conditions.py`, and one table of cases tests both.

const ORDERS = {
  "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b,
};
// A condition's name and sign, if it has them, then its value: quoted, a number as in "1 000", or a word.
const FILTER_PARTS =
  /(?:("[^"]*"|[^\s<>=!~"]+)\s*(<=|>=|!=|==|=|<|>|~)\s*)?("[^"]*"?|'[^']*'?|(?<=[<>=]\s*)[+−-]?[1-9]\d{0,2}(?:\s\d{3})+(?:\.\d*)?[,;]?(?!\S)|\S+|$)/g;
const OTHER_SIGNS = { "≥": ">=", "≤": "<=", "≠": "!=" };
const NO_VALUE_WORDS = ["", "-", "none", "null"];
const MOST_VALUES_IN_HINT = 8;
const SECOND_CONDITION = /[,;&|][^,;&|<>=~]+[<>=~]/;

function searchText(clip) {
  const result = clip.success == null ? "" : clip.success ? "success" : "failure";
  clip.words ??= [clip.run, clip.file, clip.tag, clip.camera, clip.outcome, clip.event, clip.cause, result]
    .concat(infoText(clip)).join(" ").toLowerCase();
  return clip.words;
}

// Rewrites event:fell, step≥5 and a shell's 'event=fell' with the usual signs. Text that some clip
// has stays a search for that text.
function withUsualSigns(text, clips) {
  const isText = (part) => clips.some((clip) => searchText(clip).includes(part.toLowerCase()));
  text = text.replace(/[“”]/g, '"').replace(/[‘’]/g, "'");
  text = text.replace(/(?<=^|\s)(?<![<>=~]\s*)(["'])([\w./[\]]+\s*[<>=!~:≥≤≠].*?)\1(?=[,;]?(\s|$))(?!\s*[<>=!~])/g,
    (part, quote, inside) => (isText(inside) ? part : inside));
  return text.replace(/"[^"]*"|'[^']*'|[≥≤≠]|(?<=^|\s)(?<![<>=~]\s*)([a-z_][\w./]*):(?![^\s<>=!~]*[<>=!~])(?=(\S*))/gi, (part, name, value) => {
    if (name) return isText(part + value) ? part : `${name}=`;
    return OTHER_SIGNS[part] ?? part;
  });
}

// Turns 'return < 0, tag="my run" fell' into tests of a clip. A bad part is named in `problems` and
// left out. One that is understood but may be a slip gets a hint.
function parseFilter(text, clips, names) {
  const tests = [], problems = [], hints = [];
  const unquoted = (part) => part.replace(/^["']|["']$/g, "");
  for (const [part, name, sign, rest] of withUsualSigns(text, clips).matchAll(FILTER_PARTS)) {
    const isQuoted = /^["']/.test(rest), wanted = (isQuoted ? unquoted(rest) : rest.replace(/[,;]$/, "")).toLowerCase();
    if (!sign && (!wanted || (!isQuoted && ["and", "&&", "&"].includes(wanted)))) continue;
    if (!sign && !isQuoted && ["or", "||", "|", "not"].includes(wanted)) {
      return { tests: [], hints, problems: [`The filter has no "${wanted}": a clip must meet every condition. Use != to leave clips out.`] };
    }
    const read = sign && withEventsName(reader(unquoted(name), names), name, wanted), number = parseNumber(wanted);
    const isFound = () => clips.some((clip) => (sign ? plainText(read(clip)).toLowerCase() : searchText(clip)).includes(wanted));
    if (!sign) {
      if (isQuoted || !/[<>=!~]/.test(wanted) || isFound()) tests.push((clip) => searchText(clip).includes(wanted));
      else problems.push(`${part} is no condition. Write one like return<0 or event=fell.`);
    } else if (!read) {
      const known = ["step", "return", "length", "env", "episode", "tag", "event", "cause", "success", "seed", ...names.infoNames, ...names.factorNames];
      problems.push(`No clip has a field ${name}. Try ${[...new Set(known)].join(", ")}.`);
    } else if (!isQuoted && (/^[<>=]/.test(wanted) || (SECOND_CONDITION.test(wanted) && !isFound()))) {
      problems.push(`${part} has a second sign. Use one of < <= > >= = != ~, and a space between conditions.`);
    } else if (sign in ORDERS && number === null) {
      problems.push(`${name}${sign} needs a number, such as 0.5 or 1e6.`);
    } else {
      tests.push((clip) => meets(read(clip), sign, wanted, number));
      const isWord = !isQuoted && number === null && ![...NO_VALUE_WORDS, "true", "false"].includes(wanted);
      if (isWord && sign !== "~") hints.push(...unknownValueHint(name, wanted, clips.map(read)));
    }
  }
  return { tests, problems, hints };
}

// A cause may be named with its event, as in "fell/tilt".
function withEventsName(read, name, wanted) {
  if (name.toLowerCase() !== "cause" || !wanted.includes("/")) return read;
  return (clip) => (`${clip.event}/${clip.cause}`.toLowerCase().startsWith(wanted) ? `${clip.event}/${clip.cause}` : read(clip));
}

// None if some clip has that text. Values that hold it come first.
function unknownValueHint(name, wanted, values) {
  const texts = [...new Set(values.filter((value) => typeof value === "string"))].sort();
  if (!texts.length || texts.some((text) => text.toLowerCase() === wanted)) return [];
  texts.sort((a, b) => b.toLowerCase().includes(wanted) - a.toLowerCase().includes(wanted));
  return [`No clip has ${name}=${wanted}. Try ${texts.slice(0, MOST_VALUES_IN_HINT).join(", ")}, or ${name}~${wanted} for a part of the text.`];
}

function parseNumber(text) {
  text = text.replace("−", "-").replace(/(?<=\d)_(?=\d)/g, "");
  if (/^[+-]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?$/.test(text)) text = text.replace(/[,\s]/g, "");
  if (/^-?\d{16,}$/.test(text)) return BigInt(text);
  if (/^[+-]?(inf|infinity|nan)$/.test(text)) return fromText(text.replace("infinity", "inf"));
  return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/.test(text) ? Number(text) : null;
}

// What the table and a card show for a fraction. A tie may have gone either way.
function roundings(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return [];
  return [value * (1 - 1e-12), value * (1 + 1e-12)].flatMap((near) =>
    [near.toPrecision(6), Math.abs(near) < 1000 ? near.toPrecision(4) : near.toFixed(0)].map(Number));
}

function meets(value, sign, wanted, number) {
  const own = asNumber(value);
  if (sign in ORDERS) return own !== null && ORDERS[sign](own, number);
  if (value == null) return sign !== "~" && NO_VALUE_WORDS.includes(wanted) !== (sign === "!=");
  const text = plainText(value).toLowerCase();
  if (sign === "~") return text.includes(wanted);
  number ??= wanted === "true" ? 1 : wanted === "false" ? 0 : null;
  // Only == compares a BigInt with a number.
  const isEqual = text === wanted || (own !== null && number !== null && (own == number || roundings(own).includes(number)));
  return isEqual !== (sign === "!=");
}
