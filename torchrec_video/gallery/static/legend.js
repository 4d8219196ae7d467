// A plot's names and values at the cursor, and the box that chooses among them.

const MAX_LEGEND_ROWS = 64, SCROLLING_LEGEND_ROWS = 12;
const LEGEND_MILLISECONDS = 120; // while it plays: faster cannot be read

// Python's slice, of the numbers up to `width`.
function sliceOf(width, from, to, by) {
  const step = Number(by || 1), [least, most] = step > 0 ? [0, width] : [-1, width - 1];
  const bound = (text, otherwise) => (text ? clamp(Number(text) + (Number(text) < 0 ? width : 0), least, most) : otherwise);
  const [start, stop] = step > 0 ? [bound(from, least), bound(to, most)] : [bound(from, most), bound(to, least)];
  return step ? upTo(Math.max(0, Math.ceil((stop - start) / step))).map((index) => start + index * step) : [];
}

function columnsOfTerm(term, subject) {
  const { width } = subject, bare = term.replace(/^\[([^[\]]*)\]$/, "$1");
  if (/^-?\d+$/.test(bare)) return upTo(width).filter((column) => [column, column - width].includes(Number(bare)));
  const range = bare.match(/^(\d+)-(\d+)$/), slice = bare.match(/^(-?\d+)?:(-?\d+)?(?::(-?\d+)?)?$/);
  if (range) return sliceOf(width, range[1], String(Number(range[2]) + 1));
  if (slice) return sliceOf(width, ...slice.slice(1));
  return upTo(width).filter((column) => subject.label(column).toLowerCase().includes(term.toLowerCase()));
}

// The columns that a text such as "0-3, -1, 4:8, calf" names, or else all, and what to say about it.
function chosenColumns(text, subject) {
  const terms = text.replace(/(\d)\s+-\s+(?=\d)/g, "$1-").replace(/\s*:\s*/g, ":").split(/[\s,]+/).filter(Boolean);
  const found = terms.map((term) => columnsOfTerm(term, subject)), { width } = subject;
  const named = [...new Set(found.flat())].sort((a, b) => a - b), columns = named.length ? named : upTo(width);
  const unknown = terms.find((_, index) => !found[index].length);
  const hint = unknown && `Nothing is "${unknown}". Give 0 to ${width - 1}, a slice such as 0:${Math.min(3, width)}, or part of a name.`;
  return { columns, hint };
}

// A float's text in three parts: its first four digits, the other decimals, and the exponent.
function legendText(entry, at, isExact) {
  const value = entry.values[at], size = Math.abs(value), text = entry.text(at);
  if (entry.kind[0] !== "f" || !Number.isFinite(value) || !value) return [text, "", ""];
  let number = Number(text);
  if (!isExact) number = Number(value.toPrecision(size < 100 || size >= 1e6 ? 4 : 6));
  const isFar = isExact ? size < 1e-4 || size >= 1e16 : size < 1e-3 || size >= 1e6;
  const [digits, power] = (isFar ? number.toExponential() : String(number)).split("e");
  const end = Math.max(digits.match(/^-?[0.]*(\.?\d){0,4}/)[0].length, digits.split(".")[0].length);
  return [digits.slice(0, end), digits.slice(end), power ? `e${power}` : ""];
}

// About as long as an entry's texts get.
function longLegendText(entry, isExact) {
  if (!isExact) return "-0.000000";
  return entry.kind === "f8" ? "-0.000000000000000000" : "-0.00000000000";
}

// Highest first, under any NaN and above the gaps.
function legendRank({ value }) {
  if (value === null) return -Number.MAX_VALUE;
  return Number.isNaN(value) ? Infinity : value;
}

class Legend {
  node = element("div", { className: "readout" });
  frame = null;
  updatedAt = -Infinity;
  scrolled = 0;
  pinned = null;
  isExact = true;

  // Each line is one number of one clip. `onPoint` gets the one that should stand out, or null.
  constructor(lines, { isSorted, hasMore, onPoint, onUpdate }) {
    Object.assign(this, { lines, isSorted, onUpdate, order: lines, scrolls: lines.length > MAX_LEGEND_ROWS });
    for (const line of lines) {
      line.node = this.row(line);
      line.node.onpointerenter = ({ pointerType }) => pointerType === "mouse" && onPoint(line);
      line.node.onclick = () => {
        this.pin(this.pinned === line ? null : line);
        onPoint(this.pinned);
      };
    }
    this.node.append(...lines.map(({ node }) => node));
    if (hasMore) this.node.append(element("div", { className: "quiet" }, "Name others in the box."));
    this.node.onpointerleave = () => onPoint(this.pinned);
    this.node.onscroll = () => {
      this.scrolled = Math.floor(this.node.scrollTop / this.node.firstChild.offsetHeight);
      this.frame = null;
    };
    this.node.classList.toggle("scrolls", this.scrolls);
    if (this.scrolls) this.node.tabIndex = 0;
  }

  get rows() {
    return this.scrolls ? SCROLLING_LEGEND_ROWS : this.lines.length;
  }

  row(line) {
    const { label, colour, dash, source, column } = line;
    const key = colour ? svgElement("svg", { class: "key" }, svgElement("path", { d: "M0 2h30", stroke: colour, "stroke-dasharray": dash.join(" ") })) : null;
    const dot = frameView.isShared && (this.isSorted || !colour) ? colourDot(source.colour) : null;
    line.texts = [new Text(), new Text(), new Text()];
    const [digits, decimals, power] = line.texts;
    line.valueNode = element("span", { className: "value" }, digits, element("span", { className: "faint" }, decimals), power);
    const title = label.startsWith("[") ? "" : `${label} [${column}]`;
    return element("div", { title }, dot, key, element("span", { className: "label one-line" }, label), line.valueNode);
  }

  // Gives the values a column, and returns the width that it needs in all. `context` has its font.
  fit(context, isExact) {
    Object.assign(this, { isExact, frame: null });
    const widest = (texts) => Math.ceil(Math.max(0, ...[...new Set(texts)].map((text) => context.measureText(text).width)));
    const values = widest(this.lines.map(({ entry }) => longLegendText(entry, isExact)));
    this.node.style.setProperty("--value", `${values}px`);
    return values + widest(this.lines.map(({ label }) => label)) + (frameView.isShared ? 56 : 32);
  }

  pin(line) {
    this.pinned?.node.classList.remove("pinned");
    this.pinned = line;
    line?.node.classList.add("pinned");
  }

  // Marks a line, and brings it into view in a long list.
  point(line) {
    if (line === this.pointed) return;
    this.pointed?.node.classList.remove("pointed");
    this.pointed = line;
    line?.node.classList.add("pointed");
    if (line && this.scrolls) this.node.scrollTop = line.node.offsetTop - this.node.clientHeight / 2;
  }

  // Of a long list, only those in view and a few around them, and actions, whose largest is marked.
  linesToKeepUp() {
    if (!this.scrolls || this.isSorted) return this.lines;
    const isNear = (index) => index >= this.scrolled - 6 && index < this.scrolled + SCROLLING_LEGEND_ROWS + 6;
    return this.lines.filter(({ entry }, index) => isNear(index) || entry.name === "action");
  }

  follow(frame, isPlaying) {
    const now = performance.now(), isSame = isPlaying === this.wasPlaying && this.frame !== null;
    if (isSame && (frame === this.frame || (isPlaying && now - this.updatedAt < LEGEND_MILLISECONDS))) return;
    Object.assign(this, { frame, wasPlaying: isPlaying, updatedAt: now });
    for (const line of this.linesToKeepUp()) {
      const { entry, source, index, valueNode } = line;
      // A shorter clip holds its last frame.
      const row = Math.min(frameView.rowAt(source, frame), entry.frames - 1);
      line.isFromBefore = entry.isFromBefore(row, source.cell);
      const start = entry.start(row - line.isFromBefore, source.cell);
      line.value = start < 0 ? null : entry.values[start + index];
      const texts = start < 0 ? ["gap", "", ""] : legendText(entry, start + index, this.isExact);
      texts.forEach((text, part) => setText(line.texts[part], text));
      valueNode.classList.toggle("bad", start >= 0 && !Number.isFinite(line.value));
      valueNode.classList.toggle("negative", line.value < 0);
    }
    if (this.isSorted) this.sort();
    else this.markLargest();
    this.onUpdate();
  }

  // Of each clip's action, by its size.
  markLargest() {
    for (const own of groupedBy(this.lines.filter(({ entry }) => entry.name === "action"), (line) => line.part).values()) {
      const sizes = own.map(({ value }) => Math.abs(value)), largest = Math.max(...sizes);
      const isKnown = own.length > 1 && largest > Math.min(...sizes);
      own.forEach(({ node }, index) => node.classList.toggle("largest", isKnown && sizes[index] === largest));
    }
  }

  // The first and the last of a long list's rows that are in view, from 0.
  get inView() {
    const first = Math.min(this.scrolled, this.lines.length - SCROLLING_LEGEND_ROWS);
    return [first, first + SCROLLING_LEGEND_ROWS - 1];
  }

  // Each clip's lines stay together.
  sort() {
    const order = [...this.lines].sort((a, b) => a.part - b.part || legendRank(b) - legendRank(a) || 0);
    if (order.every((line, index) => line === this.order[index])) return;
    this.order = order;
    this.node.prepend(...order.map(({ node }) => node));
  }
}
