// Return against step, with a point for each clip that is shown, before the mean of all episodes.

const REACH_PIXELS = 24, MOST_AT_ONE_SPOT = 12, PIXELS_FOR_A_MEAN = 6;

const chart = {
  canvas: $("chart").querySelector("canvas"),
  clips: [],
  means: [], // a curve for each start of each recorder: { colour, points, isEarlier }
  runNames: new Map(),
  runs: [],
  points: [],
  currentId: null,
  onOpen: () => {},

  // With `keepsItsRoom` it stays while it has no points.
  set(clips, runNames, recorders, keepsItsRoom) {
    this.means = recorders.flatMap(({ colour, counts: { meanReturns } }) =>
      meanReturns.map((points) => ({ colour, points, isEarlier: points !== meanReturns.at(-1) })));
    this.clips = clips.filter((clip) => Number.isFinite(clip.episode_return));
    this.clips.sort((a, b) => a.step - b.step || a.episode_return - b.episode_return || a.created - b.created);
    this.runNames = runNames;
    this.runs = [...runNames.keys()];
    $("chart").hidden = !this.clips.length && !this.means.length && !keepsItsRoom;
    const sentences = [this.clips.length ? "Each point opens its clip" : "No clip to show"];
    if (!this.clips.every(hasEnded)) sentences.push("A hollow one is the return so far");
    const dashes = this.means.some(({ isEarlier }) => isEarlier) ? ", dashed before a restart" : "";
    if (this.means.length) sentences.push(`The line is the mean of all episodes${dashes}`);
    setText($("chart-hint"), sentences.join(". "));
  },

  colour(run) {
    return runColour(this.runs.indexOf(run));
  },

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (!width) return;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    this.points = [];
    if (!this.clips.length && !this.means.length) return this.point();
    const context = this.canvas.getContext("2d"), style = getComputedStyle(this.canvas);
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: `11px ${style.fontFamily}`, fillStyle: style.color, textBaseline: "middle" });
    const all = [...this.clips.map((clip) => [clip.step, clip.episode_return]), ...this.means.flatMap(({ points }) => points)];
    const y = axis(all.map(([, value]) => value), height - 28, 12, 28);
    const left = 8 + Math.max(...y.ticks.map((tick) => context.measureText(tick.text).width));
    const x = axis(all.map(([step]) => step), left + 14, width - 24, 95, 1);
    context.textAlign = "right";
    for (const tick of y.ticks) {
      context.fillText(tick.text, left - 8, tick.at);
      context.globalAlpha = 0.2;
      context.fillRect(left, Math.round(tick.at), width - left, 1);
      context.globalAlpha = 1;
    }
    context.textAlign = "center";
    for (const tick of x.ticks) context.fillText(tick.text, tick.at, height - 10);
    for (const curve of this.means) drawMean(context, curve, x, y);

    this.points = this.clips.map((clip) => ({ clip, x: x.place(clip.step), y: y.place(clip.episode_return) }));
    const radius = clamp(50 / Math.sqrt(this.points.length), 1.5, 4.5);
    spreadEqualPoints(this.points, radius);
    const colours = new Map(this.runs.map((run) => [run, this.colour(run)]));
    Object.assign(context, { globalAlpha: 0.8, lineWidth: radius < 2 ? 1 : 1.5 });
    for (const { clip, x, y } of this.points) {
      context.fillStyle = context.strokeStyle = colours.get(clip.run);
      if (radius < 2) { // squares are far quicker than circles
        if (hasEnded(clip)) context.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
        else context.strokeRect(Math.round(x) - 2.5, Math.round(y) - 2.5, 5, 5);
        continue;
      }
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      // A hollow point is the return so far, of an episode that had not ended.
      if (hasEnded(clip)) context.fill();
      else context.stroke();
    }
    this.point(this.points.find((point) => point.clip.id === this.currentId));
  },

  nearest(event) {
    let best, reach = REACH_PIXELS;
    for (const point of this.points) {
      const distance = Math.hypot(point.x - event.offsetX, point.y - event.offsetY);
      if (distance <= reach) [best, reach] = [point, distance];
    }
    return best;
  },

  point(point) {
    this.currentId = point?.clip.id;
    this.canvas.style.cursor = point ? "pointer" : "";
    $("ring").hidden = $("tip").hidden = !point;
    if (!point) return;
    const { clip } = point, x = this.canvas.offsetLeft + point.x, y = this.canvas.offsetTop + point.y;
    $("tip").replaceChildren(
      element("b", {}, `return ${valueText(clip.episode_return)}`),
      `${hasEnded(clip) ? "" : " so far,"} at step ${valueText(clip.step)} `,
      element("div", { className: "quiet one-line" }, fileName(clip)),
      this.runs.length > 1 ? runKey(clip.run, this.runNames) : "",
    );
    const left = clamp(x - $("tip").offsetWidth / 2, 0, $("chart").clientWidth - $("tip").offsetWidth);
    Object.assign($("ring").style, { left: `${x}px`, top: `${y}px` });
    Object.assign($("tip").style, { left: `${left}px`, top: `${y + 16}px` });
  },
};

function drawMean(context, { colour, points, isEarlier }, x, y) {
  // Near points are pooled by their episodes, or else one with few of them would make a spike.
  const pools = new Map();
  for (const [step, mean, episodes] of points) {
    const key = Math.floor(x.place(step) / PIXELS_FOR_A_MEAN), [steps, sum, count] = pools.get(key) ?? [0, 0, 0];
    pools.set(key, [steps + step * episodes, sum + mean * episodes, count + episodes]);
  }
  const spots = [...pools.values()].map(([steps, sum, count]) => [x.place(steps / count), y.place(sum / count)]);
  context.save();
  Object.assign(context, { strokeStyle: colour, globalAlpha: 0.7, lineWidth: 2, lineJoin: "round" });
  if (isEarlier) context.setLineDash([5, 3]);
  context.beginPath();
  if (spots.length === 1) context.moveTo(spots[0][0] - 12, spots[0][1]); // a line needs two ends
  for (const spot of spots) context.lineTo(...spot);
  context.stroke();
  context.restore();
}

// Points at one spot, which are neighbours in `points`, stand in a ring, so that each can be reached.
// Of very many, each run gets a place.
function spreadEqualPoints(points, radius) {
  for (let start = 0, end = 1; start < points.length; start = end++) {
    const { x, y } = points[start];
    while (points[end]?.x === x && points[end].y === y) end++;
    if (end - start < 2) continue;
    const equal = points.slice(start, end);
    const ownerOf = ({ clip }) => (equal.length > MOST_AT_ONE_SPOT || radius < 2 ? clip.run : clip);
    const owners = [...new Set(equal.map(ownerOf))];
    if (owners.length < 2) continue;
    const ring = (0.75 * radius) / Math.sin(Math.PI / owners.length);
    for (const point of equal) {
      const angle = (2 * Math.PI * owners.indexOf(ownerOf(point))) / owners.length;
      point.x = x - ring * Math.cos(angle);
      point.y = Math.max(y, ring + radius) - ring * Math.sin(angle);
    }
  }
}

// Places values between two pixels, with round ticks about `spacing` pixels apart.
function axis(values, from, to, spacing, leastStep = 0) {
  let low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  if (high - low <= 1e-9 * Math.abs(high)) {
    const margin = Math.max(1, Math.abs(high) / 10);
    [low, high] = [low >= 0 ? Math.max(0, low - margin) : low - margin, high + margin];
  }
  const rough = Math.max(leastStep, (high - low) / Math.max(2, Math.abs(to - from) / spacing));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 1.3 >= rough);
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  const size = Math.max(Math.abs(low), Math.abs(high));
  const notation = size >= 1e15 || size < 1e-4 ? "scientific" : size >= 1e4 ? "compact" : "standard";
  const format = new Intl.NumberFormat("en", { notation, maximumSignificantDigits: 10 });
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) {
    ticks.push({ at: place(n * step), text: format.format(n * step || 0) });
  }
  return { place, ticks };
}

chart.canvas.onpointermove = (event) => chart.point(chart.nearest(event));
chart.canvas.onpointerleave = chart.canvas.onblur = () => chart.point();
chart.canvas.onclick = (event) => {
  const point = chart.nearest(event);
  if (point) chart.onOpen(point.clip.id);
};
chart.canvas.onkeydown = (event) => {
  const index = chart.points.findIndex((point) => point.clip.id === chart.currentId);
  const move = (offset) => () => chart.point(chart.points[clamp(index + offset, 0, chart.points.length - 1)]);
  const open = () => index >= 0 && chart.onOpen(chart.currentId);
  onKey(event, { ArrowLeft: move(-1), ArrowRight: move(1), Home: move(-Infinity), End: move(Infinity), Enter: open });
};
