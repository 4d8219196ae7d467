"""Drives the system's Firefox over WebDriver BiDi. Playwright needs a build of its own."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
# No name is looked up, and nothing is fetched in the background.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
}
_KEYS = {
    **{"Enter": "\ue006", "Escape": "\ue00c", "Space": " ", "Shift": "\ue008"},
    **{"End": "\ue010", "Home": "\ue011", "ArrowLeft": "\ue012", "ArrowRight": "\ue014"},
    "ArrowDown": "\ue015",
}


@contextlib.contextmanager
def firefox():
    from websockets.sync.client import connect

    with tempfile.TemporaryDirectory() as profile:
        lines = [f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in _PREFERENCES.items()]
        Path(profile, "user.js").write_text("\n".join(lines))
        command = [FIREFOX, "--headless", "--profile", profile, "--remote-debugging-port=0"]
        log = Path(profile, "log")
        with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
            try:
                while not (address := re.search(r"ws://127\.0\.0\.1:\d+(?=\s)", log.read_text())):
                    assert process.poll() is None, log.read_text()
                    time.sleep(0.1)
                with connect(f"{address[0]}/session", max_size=None, proxy=None) as socket:
                    page = Page(socket)
                    yield page
                    page.send("browser.close")
                process.wait(30)
            finally:
                process.kill()


class Page:
    """The few methods of Playwright's page that the shared tests use."""

    def __init__(self, socket):
        self._socket, self._numbers, self.errors = socket, itertools.count(), []
        self.keyboard = self.mouse = self
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self._tab = self.send("browsingContext.create", type="tab")["context"]
        size = {"width": 1100, "height": 800}
        self.send("browsingContext.setViewport", context=self._tab, viewport=size)

    def send(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(60))).get("id") != number:
            if answer.get("params", {}).get("type") == "javascript":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def goto(self, url):
        for target in ("about:blank", url):
            self.send("browsingContext.navigate", context=self._tab, url=target, wait="complete")

    def evaluate(self, function):
        script = f"(async () => JSON.stringify(await ({function})() ?? null))()"
        target = {"context": self._tab}
        answer = self.send("script.evaluate", expression=script, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def press(self, chord):
        keys = [_KEYS.get(name, name) for name in chord.split("+")]
        actions = [{"type": "keyDown", "value": key} for key in keys]
        actions += [{"type": "keyUp", "value": key} for key in reversed(keys)]
        self._act("key", actions)

    def click(self, x, y):
        move = {"type": "pointerMove", "x": round(x), "y": round(y)}
        clicks = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [move, *clicks])

    def wait_for_timeout(self, milliseconds):
        time.sleep(milliseconds / 1000)

    def _act(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self.send("input.performActions", context=self._tab, actions=[source])
