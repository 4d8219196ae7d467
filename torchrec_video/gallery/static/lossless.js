// A lossless MP4 holds green, blue and red planes. Chromium paints them as if they were YUV.

async function holdsRgb(clip) {
  if (!isServed || clip.kind !== "mp4") return false; // an exported page has a copy that needs none of this
  const answer = await server.read(server.url(`clips/${clip.id}/colours`), "json").catch(() => null);
  return Boolean(answer?.isRgb);
}

// The video's picture from its planes, or null where the browser has made RGB of them itself.
async function truePicture(video) {
  const frame = new VideoFrame(video);
  try {
    if (frame.format !== "I444") return null;
    const { width, height } = frame.visibleRect, planes = new Uint8Array(frame.allocationSize());
    const [green, blue, red] = (await frame.copyTo(planes)).map(({ offset }) => offset);
    const image = new ImageData(width, height), { data } = image;
    for (let at = 0; at < width * height; at++) {
      data[4 * at] = planes[red + at];
      data[4 * at + 1] = planes[green + at];
      data[4 * at + 2] = planes[blue + at];
      data[4 * at + 3] = 255;
    }
    return image;
  } finally {
    frame.close();
  }
}
