// The two pictures of rates by factors: a factor's bars, and a grid of two factors.
// `view` has the steps that rates are given for, the cause's clips, and what a pick does.

const MOST_BARS = 13; // as many as numbers can have: twelve values, and none

function rateButton(rate, className, view, ...children) {
  const clips = view.clips.filter((clip) => isInGroups(clip, rate)).length;
  const doubt = rate.isSure ? "" : " Too few to tell.";
  const title = `Where ${groupsText(rate.groups)}: ${rateText(rate, view.perSteps)}.${doubt} ${clips ? counted(clips, "clip") : "No clip"}`;
  const button = element("button", { className, title, ariaLabel: title, tabIndex: -1, onclick: () => view.onPick(rate) }, ...children);
  button.dataset.groups = groupsAddress(rate);
  button.classList.toggle("unsure", !rate.isSure);
  button.classList.toggle("has-clips", clips > 0);
  return button;
}

const shownRate = ({ rate, isSure }, { perSteps }) => (isSure ? rateNumber(rate, perSteps) : `${rateNumber(rate, perSteps, 1)}?`);

// Names such as pyramid_stairs_inv differ at their ends, so they wrap and are not cut.
const groupLabel = (className, text) =>
  element("span", { className: `group-label ${className}` }, ...text.split(/(?<=[_/])/).flatMap((word) => [word, element("wbr")]));

// An unsure rate may be huge by chance, so it counts only as the least that it can be.
const trustedRate = ({ isSure, rate, low }) => (isSure ? rate : low);

// The rate at the bars' right end. An unsure interval is cut there, or it would flatten the others.
const barsTop = (rates, overall) => Math.max(2 * overall, ...rates.map((rate) => (rate.isSure ? rate.high : 2 * rate.low)));

function factorBars({ name, sentence, rates }, top, view) {
  const highest = [...rates].sort((a, b) => b.low - a.low).slice(0, view.showsAll ? Infinity : MOST_BARS);
  const share = (value) => `${100 * Math.min(1, value / top)}%`;
  const buttons = rates.filter((rate) => highest.includes(rate)).map((rate) => rateButton(
    rate, "factor-row", view,
    groupLabel("", rate.groups[0].label),
    element("span", { className: "factor-track" },
      element("i", { className: "factor-bar", style: `width: ${share(rate.rate)}` }),
      element("i", { className: "factor-interval", style: `left: ${share(rate.low)}; right: calc(100% - ${share(rate.high)})` })),
    element("span", { className: "factor-rate" }, shownRate(rate, view)),
  ));
  const lacking = rates.length - buttons.length;
  return element("div", { className: sentence ? "factor matters" : "factor" },
    element("h3", { className: "one-line", title: name }, name),
    element("p", { className: sentence ? "" : "quiet" }, sentence ? view.shorten(sentence) : "No clear effect"),
    withArrowKeys(element("div", { className: "factor-rows" }, ...buttons), buttons.map((button) => [button])),
    lacking ? element("p", { className: "quiet" }, `and ${counted(lacking, "lower value")}`) : null,
  );
}

// `top` is the rate with the fullest colour.
function factorGrid(pair, top, view) {
  // Only a row has room for a long name.
  const longest = (groups) => Math.max(...groups.flatMap(({ label }) => label.split(" ").map((word) => word.length)));
  let { rows } = pair;
  if (longest(rows[0].map(({ groups }) => groups[1])) > longest(rows.map(([{ groups }]) => groups[0]))) {
    rows = rows[0].map((_, column) => rows.map((row) => row[column]));
  }
  const [down, across] = rows === pair.rows ? [0, 1] : [1, 0];
  const heading = (className, text) => element("span", { className, title: text }, text);
  const cells = rows.map((row) => row.map((rate) => gridCell(rate, top, view)));
  const grid = element("div", { className: "factor-grid", style: `--columns: ${rows[0].length}` },
    element("span"), heading("grid-name across one-line", pair.names[across]),
    heading("grid-name one-line", pair.names[down]), ...rows[0].map(({ groups }) => groupLabel("grid-column", groups[across].label)),
    ...rows.flatMap(([{ groups }], index) => [groupLabel("grid-row", groups[down].label), ...cells[index]]),
  );
  return withArrowKeys(grid, cells);
}

function gridCell(rate, top, view) {
  const cell = rateButton(rate, "factor-cell", view, rate.steps ? shownRate(rate, view) : "");
  cell.style.setProperty("--heat", Math.min(1, trustedRate(rate) / top));
  if (!rate.steps) {
    cell.classList.add("unseen");
    cell.title = cell.ariaLabel = `No sampled step where ${groupsText(rate.groups)}`;
  }
  return cell;
}

// The buttons are one stop for Tab, as a chart is, and the arrow keys move among them.
function withArrowKeys(node, rows) {
  rows[0][0].tabIndex = 0;
  node.addEventListener("focusin", ({ target }) => {
    for (const button of rows.flat()) button.tabIndex = button === target ? 0 : -1;
  });
  node.onkeydown = (event) => {
    const row = rows.findIndex((buttons) => buttons.includes(event.target));
    if (row < 0) return;
    const move = (down, right) => () => rows[row + down]?.[rows[row].indexOf(event.target) + right]?.focus();
    onKey(event, { ArrowUp: move(-1, 0), ArrowDown: move(1, 0), ArrowLeft: move(0, -1), ArrowRight: move(0, 1) });
  };
  return node;
}
