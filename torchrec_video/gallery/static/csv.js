// A clip's numbers as CSV: a row for each frame and env, and an empty cell in a gap.

// A spreadsheet would run "=1+1", and turn "1e5" or "TRUE" into a value. An apostrophe keeps them
// text, also after a sign at which some spreadsheets start a new cell.
function csvName(name) {
  const isWord = /^[\p{L}_]/u.test(name) && !/^(true|false)$/i.test(name);
  const text = (isWord ? name : `'${name}`).replace(/([,;\t\r\n][\s"]*)(?=[=+\-@])/g, "$1'");
  return `"${text.replaceAll('"', '""')}"`;
}

async function downloadCsv({ clip, frames, isGrid, envs }, entries) {
  const names = entries.flatMap((entry) => upTo(entry.width).map((column) => entry.elementName(column)));
  const own = (name) => (names.includes(name) ? own(`_${name}`) : name);
  const head = [own("frame"), ...(isGrid ? [own("env")] : []), ...names];
  const lines = [`\ufeff${head.map(csvName)}\r\n`]; // the mark tells Excel that it is UTF-8
  let rested = performance.now();
  for (let frame = 0; frame < frames; frame++) {
    envs.forEach((env, cell) => {
      const row = isGrid ? [frame, env] : [frame];
      for (const entry of entries) {
        const start = entry.start(frame, cell);
        for (let column = 0; column < entry.width; column++) row.push(start < 0 ? "" : entry.text(start + column));
      }
      lines.push(`${row}\r\n`);
    });
    if (performance.now() - rested > 50) {
      await sleep(0);
      rested = performance.now();
    }
  }
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  element("a", { href, download: `${downloadName(clip).replace(/\.(mp4|webm|gif)$/, "")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
