// The filter's conditions. They follow `conditions.py`, and one table of cases tests both.

const ORDERS = {
  "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b,
};
const FILTER_PARTS = /(?:("[^"]*"|[^\s<>=!~"]+)\s*(<=|>=|!=|==|=|<|>|~)\s*)?("[^"]*"?|'[^']*'?|\S+|$)/g;
const SECOND_CONDITION = /[,;&|][^,;&|<>=~]+[<>=~]/;

function searchText(clip) {
  const result = clip.success == null ? "" : clip.success ? "success" : "failure";
  clip.words ??= [clip.run, clip.file, clip.tag, clip.camera, clip.outcome, clip.event, clip.cause, result]
    .concat(infoText(clip)).join(" ").toLowerCase();
  return clip.words;
}

// Turns 'return < 0, tag="my run" fell' into tests of a clip. A bad part is named and left out.
function parseFilter(text, clips, infoNames) {
  const tests = [], problems = [];
  const unquoted = (part) => part.replace(/^["']|["']$/g, "");
  text = text.replace(/[“”]/g, '"').replace(/[‘’]/g, "'");
  for (const [part, name, sign, rest] of text.matchAll(FILTER_PARTS)) {
    const isQuoted = /^["']/.test(rest), wanted = (isQuoted ? unquoted(rest) : rest.replace(/[,;]$/, "")).toLowerCase();
    if (!wanted || (!sign && !isQuoted && ["and", "&&", "&"].includes(wanted))) continue;
    if (!sign && !isQuoted && ["or", "||", "|", "not"].includes(wanted)) {
      return { tests: [], problems: [`The filter has no "${wanted}": a clip must meet every condition. Use != to leave clips out.`] };
    }
    const read = sign && reader(unquoted(name), infoNames), number = parseNumber(wanted);
    const isFound = () => clips.some((clip) => (sign ? plainText(read(clip)).toLowerCase() : searchText(clip)).includes(wanted));
    if (!sign) {
      if (isQuoted || !/[<>=!~]/.test(wanted) || isFound()) tests.push((clip) => searchText(clip).includes(wanted));
      else problems.push(`${part} is no condition. Write one like return<0 or event=fell.`);
    } else if (!read) {
      const known = ["step", "return", "length", "env", "episode", "tag", "event", "cause", "success", "seed", ...infoNames];
      problems.push(`No clip has a field ${name}. Try ${[...new Set(known)].join(", ")}.`);
    } else if (!isQuoted && (/^[<>=]/.test(wanted) || (SECOND_CONDITION.test(wanted) && !isFound()))) {
      problems.push(`${part} has a second sign. Use one of < <= > >= = != ~, and a space between conditions.`);
    } else if (sign in ORDERS && number === null) {
      problems.push(`${name}${sign} needs a number, such as 0.5 or 1e6.`);
    } else {
      tests.push((clip) => meets(read(clip), sign, wanted, number));
    }
  }
  return { tests, problems };
}

function parseNumber(text) {
  text = text.replace("−", "-").replace(/(?<=\d)_(?=\d)/g, "");
  if (/^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(text)) text = text.replaceAll(",", "");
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
  if (value == null) return sign !== "~" && ["-", "none", "null"].includes(wanted) !== (sign === "!=");
  const text = plainText(value).toLowerCase();
  if (sign === "~") return text.includes(wanted);
  number ??= wanted === "true" ? 1 : wanted === "false" ? 0 : null;
  // Only == compares a BigInt with a number.
  const isEqual = text === wanted || (own !== null && number !== null && (own == number || roundings(own).includes(number)));
  return isEqual !== (sign === "!=");
}
