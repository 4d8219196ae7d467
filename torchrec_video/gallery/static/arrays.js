// A clip's numbers: its entries, each loaded when it is needed.

const ARRAY_TYPES = {
  b1: Uint8Array, i1: Int8Array, i2: Int16Array, i4: Int32Array, i8: BigInt64Array, u1: Uint8Array,
  u2: Uint16Array, u4: Uint32Array, u8: BigUint64Array, f2: Uint16Array, f4: Float32Array, f8: Float64Array,
};
const product = (sides) => sides.reduce((a, b) => a * b, 1);
const upTo = (count) => Array.from({ length: count }, (_, index) => index);

// A page on file:// cannot fetch, so `export` has put the numbers in scripts.
async function exported(stem) {
  const script = element("script", { src: `index_numbers/${stem}.js` });
  document.head.append(script);
  await nextEvent(script, "load").catch(() => {});
  script.remove();
  const answer = script.answer ?? { problem: "A file of index_numbers is missing or damaged. Export the folder again." };
  if (answer.problem) throw new Error(answer.problem);
  return answer;
}

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text).buffer;
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return bytes.buffer;
}

function fromHalf(bits) {
  const exponent = (bits >> 10) & 31, fraction = bits & 1023;
  const size = exponent === 31 ? (fraction ? NaN : Infinity)
    : exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24;
  return bits >> 15 ? -size : size;
}

// In C order and in this machine's byte order.
function typedArray(buffer, { dtype, shape, isFortran }) {
  const kind = dtype.slice(1), size = Number(dtype[2]);
  if (dtype[0] === ">") {
    const bytes = new Uint8Array(buffer);
    for (let at = 0; at < bytes.length; at += size) bytes.subarray(at, at + size).reverse();
  }
  let values = new ARRAY_TYPES[kind](buffer);
  if (kind === "f2") values = new Float32Array(values).map(fromHalf);
  if (!isFortran) return values;
  const strides = shape.map((_, axis) => product(shape.slice(0, axis)));
  return values.map((_, index) => {
    let from = 0;
    for (let axis = shape.length - 1; axis >= 0; axis--) {
      from += (index % shape[axis]) * strides[axis];
      index = Math.floor(index / shape[axis]);
    }
    return values[from];
  });
}

// A label that several elements have gets its index too.
function distinctLabels(labels) {
  const counts = new Map();
  for (const label of labels) counts.set(label, (counts.get(label) ?? 0) + 1);
  return labels.map((label, index) => (counts.get(label) > 1 ? `${label} #${index}` : label));
}

// One array, seen as [frames, cells, width]. A clip of one env has one cell.
class Entry {
  values = null;
  present = null; // the entry that tells its gaps

  constructor(clip, array, lead) {
    const { name, dtype = "", shape = [] } = array, [frames, cells = 1] = lead;
    Object.assign(this, { clip, array, name, frames, cells, kind: dtype.slice(1), sides: shape.slice(lead.length) });
    this.width = product(this.sides);
    const fits = lead.every((side, axis) => side === shape[axis]) && this.width > 0;
    this.labels = distinctLabels(array.labels ?? []);
    this.problem = array.problem ?? (fits ? null : "It has no values for each frame.");
  }

  load() {
    return (this.loading ??= this.read().catch((error) => (this.problem = error.message)));
  }

  async read() {
    if (this.problem) return;
    const { clip, array } = this;
    await Promise.all([this.present?.load(), this.steps?.load()]);
    if (this.present?.problem) throw new Error(this.present.problem);
    const buffer = array.bytes != null ? fromBase64(array.bytes)
      : isServed ? await server.read(server.url(`clips/${clip.id}/numbers/${array.number}`), "arrayBuffer")
      : fromBase64((await exported(`${clip.id}-${array.number}`)).bytes);
    this.exact = typedArray(buffer, array);
    const isBig = this.kind === "i8" || this.kind === "u8";
    this.values = isBig ? Float64Array.from(this.exact, Number) : this.exact;
  }

  // Where a frame's values begin, or -1 in a gap.
  start(frame, cell) {
    const row = frame * this.cells + cell;
    return frame >= this.frames || this.present?.values[row] === 0 ? -1 : row * this.width;
  }

  // The policy has no values for an episode's last frame, which then shows those that led to it.
  isFromBefore(frame, cell) {
    return Boolean(this.isPolicys) && frame > 0 && this.start(frame, cell) < 0 && this.start(frame - 1, cell) >= 0
      && (frame === this.frames - 1 || this.steps.values?.[this.steps.start(frame + 1, cell)] <= 1);
  }

  // The fewest digits that give the stored value back.
  text(at) {
    const value = this.exact[at];
    if (this.kind === "b1") return String(value !== 0);
    if (this.kind[0] !== "f") return String(value);
    if (!Number.isFinite(value)) return valueText(value);
    for (let digits = 6; digits <= 9 && this.kind !== "f8"; digits++) {
      const short = Number(value.toPrecision(digits));
      if (Math.fround(short) === value) return String(short);
    }
    return String(value);
  }

  // An element's label, if it has one, and the indices that the label leaves open, as "[2][0]".
  naming(column) {
    const { labels, sides, width } = this;
    const indices = sides.map((side, axis) => `[${Math.floor(column / product(sides.slice(axis + 1))) % side}]`);
    if (labels.length === width) return [labels[column], ""];
    if (labels.length === sides[0]) return [labels[Math.floor(column / (width / sides[0]))], indices.slice(1).join("")];
    return ["", indices.join("")];
  }

  // Such as "FL_calf", "FL_foot[2]" or "[8]".
  label(column) {
    return this.naming(column).join("");
  }

  // Such as "action[FL_calf]" or "action[8]".
  elementName(column) {
    const [label, indices] = this.naming(column);
    return this.name + (label && `[${label}]`) + indices;
  }

  // For each cell, the first NaN or infinity that is no gap.
  firstBad(cell) {
    if (this.kind[0] !== "f" || !this.values) return null;
    this.bad ??= new Map();
    if (!this.bad.has(cell)) this.bad.set(cell, this.findBad(cell));
    return this.bad.get(cell);
  }

  findBad(cell) {
    const { values, width } = this;
    for (let frame = 0; frame < this.frames; frame++) {
      const start = this.start(frame, cell);
      for (let column = 0; start >= 0 && column < width; column++) {
        if (!Number.isFinite(values[start + column])) return { frame, column, text: this.text(start + column) };
      }
    }
    return null;
  }
}

async function loadNumbers(clip) {
  const { arrays, envs, grid, policyKeys } = clip.numbers
    ?? (await (isServed ? server.read(server.url(`clips/${clip.id}/numbers`), "json") : exported(clip.id)));
  const steps = arrays.find(({ name }) => name === "episode_step"), lead = steps?.shape ?? [];
  if (![1, 2].includes(lead.length) || !product(lead)) {
    throw new Error(steps?.problem ?? "Its .npz is damaged: it has no episode_step.");
  }
  const entries = new Map(arrays.map((array) => [array.name, new Entry(clip, array, lead)]));
  for (const entry of entries.values()) {
    const mask = entries.get(`${entry.name}.present`);
    if (mask?.kind !== "b1" || mask.sides.length) continue;
    entry.present = mask;
    entries.delete(mask.name);
  }
  for (const name of ["action", ...(policyKeys ?? [])]) {
    if (entries.has(name)) Object.assign(entries.get(name), { isPolicys: true, steps: entries.get("episode_step") });
  }
  const [frames, cells = 1] = lead;
  return { clip, entries, frames, grid, isGrid: lead.length === 2, envs: upTo(cells).map((cell) => Number(envs?.[cell] ?? cell)) };
}
