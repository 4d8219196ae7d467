"""Our files in Chromium, through the HTML that a notebook would show."""

import http.server
import json
import os
import queue
import signal
import subprocess
import threading

import pytest
import torch

from tests.kit import CHROMIUM, CHROMIUM_FLAGS, transitions
from torchrec_video import Recorder

COLOURS = [(40, 200, 60), (200, 40, 60)]
SCRIPT = """<script>
const next = (video, name) =>
  new Promise((done, fail) => { video["on" + name] = done; video.onerror = fail; });
async function examine(video) {
  if (video.readyState < 2) await next(video, "loadeddata");
  const result = {duration: video.duration, colours: []};
  for (const time of [0.5, 1.5]) {
    video.currentTime = time;
    await next(video, "seeked");
    await new Promise(done => setTimeout(done, 300));
    const context = document.createElement("canvas").getContext("2d");
    context.drawImage(video, 0, 0, 64, 64);
    result.colours.push([...context.getImageData(32, 32, 1, 1).data].slice(0, 3));
  }
  video.loop = false;
  video.play();
  await next(video, "ended");
  return result;
}
Promise.all([...document.querySelectorAll("video")].map(examine)).catch(String)
  .then(results => fetch("/", {method: "POST", body: JSON.stringify(results)}));
</script>"""


def results_of(page, profile):
    results = queue.Queue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page.encode())

        def do_POST(self):
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    flags = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [CHROMIUM, "--headless", *CHROMIUM_FLAGS, *flags, f"--user-data-dir={profile}"]
        command += ["--remote-debugging-port=0", f"http://127.0.0.1:{server.server_port}"]
        with subprocess.Popen(
            command, stderr=subprocess.DEVNULL, start_new_session=True
        ) as browser:
            try:
                return results.get(timeout=60)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                server.shutdown()


@pytest.mark.browser
@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
def test_mp4_and_webm_play_and_seek_with_the_right_duration_and_colours(tmp_path):
    frames = torch.tensor(COLOURS, dtype=torch.uint8).repeat_interleave(10, 0).view(20, 1, 1, 3)
    page = ""
    for format in ("mp4", "webm"):
        recorder = Recorder(tmp_path, fps=10, format=format)
        recorder(transitions(frames.expand(20, 720, 1280, 3)))
        page += recorder.dump()[0]._repr_html_()
    results = results_of(page + SCRIPT, tmp_path / "profile")
    assert [result["duration"] for result in results] == pytest.approx([2, 2], abs=0.01)
    for result in results:
        assert (torch.tensor(result["colours"]) - torch.tensor(COLOURS)).abs().max() <= 4
