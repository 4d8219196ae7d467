// A long vector as a strip, with a row for each of its numbers. Each row has a scale of its own,
// because an observation mixes units.

const HEAT_STOPS = [[38, 50, 112], [42, 140, 150], [244, 226, 110]], HEAT_BAD = [235, 50, 40, 255];
const HEAT_COLOURS = upTo(256).map((level) => {
  const stop = Math.min(1, level >> 7), part = level / 127.5 - stop;
  return [...HEAT_STOPS[stop].map((from, channel) => from + part * (HEAT_STOPS[stop + 1][channel] - from)), 255];
});

// The lowest and highest finite value of each column, over all the clips.
function heatRanges(parts, columns) {
  const low = new Float64Array(columns.length).fill(Infinity), high = low.map(() => -Infinity);
  for (const { entry, source } of parts) {
    const { values, width } = entry;
    for (let frame = 0; frame < entry.frames; frame++) {
      const start = entry.start(frame, source.cell);
      for (let row = 0; start >= 0 && row < columns.length && columns[row] < width; row++) {
        const value = values[start + columns[row]];
        if (value < low[row] && value > -Infinity) low[row] = value;
        if (value > high[row] && value < Infinity) high[row] = value;
      }
    }
  }
  return { low, scale: high.map((value, row) => (value > low[row] ? 255 / (value - low[row]) : 0)) };
}

// A pixel is the mean of the values under it, or red if one is not finite.
function heatPicture({ entry, source }, columns, { low, scale }, first, last, maxWidth, maxHeight) {
  const count = last - first + 1, { values } = entry;
  const width = clamp(count, 1, Math.ceil(maxWidth)), height = clamp(columns.length, 1, Math.ceil(maxHeight));
  const sums = new Float64Array(width * height), counts = new Uint32Array(width * height);
  const lines = Uint32Array.from(columns, (_, row) => Math.floor((row * height) / columns.length));
  for (let frame = first; frame <= last; frame++) {
    const start = entry.start(frame, source.cell), top = Math.floor(((frame - first) * width) / count) * height;
    for (let row = 0; start >= 0 && row < columns.length && columns[row] < entry.width; row++) {
      sums[top + lines[row]] += (values[start + columns[row]] - low[row]) * scale[row];
      counts[top + lines[row]]++;
    }
  }
  const image = new ImageData(width, height);
  for (let at = 0; at < sums.length; at++) {
    if (!counts[at]) continue;
    const colour = HEAT_COLOURS[Math.round(sums[at] / counts[at])] ?? HEAT_BAD;
    const pixel = 4 * ((at % height) * width + Math.floor(at / height));
    for (let channel = 0; channel < 4; channel++) image.data[pixel + channel] = colour[channel];
  }
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// Fills a chart with a band for each clip.
function drawHeat({ ctx: context, bbox: box }, bands, columns, ranges) {
  const height = box.height / bands.length, rowHeight = height / columns.length, unit = Math.round(devicePixelRatio);
  const place = (frame) => ((frame - frameView.first) / frameView.count) * box.width;
  context.save();
  context.imageSmoothingEnabled = false;
  bands.forEach((band, order) => {
    const { source } = band, top = order * height;
    const first = frameView.rowAt(source, frameView.first), last = frameView.rowAt(source, frameView.first + frameView.count - 1);
    const left = place(frameView.frameOf(source, first)), right = place(frameView.frameOf(source, last + 1));
    context.drawImage(heatPicture(band, columns, ranges, first, last, box.width, height), left, top, right - left, height);
    // Rows that have room are set apart, so that the eye finds their labels.
    for (let row = 1; rowHeight >= 8 * unit && row < columns.length; row++) {
      context.clearRect(0, Math.round(top + row * rowHeight), box.width, unit);
    }
    context.fillStyle = source.colour;
    if (frameView.isShared) context.fillRect(0, top, 4 * unit, height);
    if (order) context.clearRect(0, top - unit, box.width, 3 * unit);
  });
  context.restore();
}
