"""Drives Chromium through its DevTools protocol. SCREENSHOTS names a folder for pictures."""

import base64
import json
import os
import socket
import subprocess
from pathlib import Path

from kit import until

OPTIONS = (
    "--headless --no-sandbox --disable-background-networking --no-proxy-server --remote-debugging-pipe --lang=en-US"
)
# Notes the text that is drawn on a canvas, which is not in the document.
NOTE_LABELS = """
window.labels = {};
const fillText = CanvasRenderingContext2D.prototype.fillText;
CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
  const left = this.textAlign === "right" ? x - this.measureText(text).width : 0;
  (labels[this.canvas.closest("[id]").id] ??= []).push({ text, left, isValue: this.textAlign === "right" });
  fillText.call(this, text, x, y);
};
"""


class Browser:
    def __init__(self, test, url, width=1200, height=1000):
        self.link, theirs = socket.socketpair()
        self.link.settimeout(60)
        self.count, self.session, self.inbox, self.errors = 0, {}, b"", []
        command = ["chromium", *OPTIONS.split(), f"--user-data-dir={test.folder / 'chromium'}", "about:blank"]
        with theirs:
            wiring = ["sh", "-c", 'exec "$@" 3<&0 4<&0 >/dev/null 2>&1', "sh"]
            self.process = subprocess.Popen(wiring + command, stdin=theirs)
        test.addCleanup(lambda: test.assertEqual(self.errors, []))
        test.addCleanup(self.close)
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setTimezoneOverride", timezoneId="UTC")
        self.call("Page.addScriptToEvaluateOnNewDocument", source=NOTE_LABELS)
        self.resize(width, height)
        self.call("Page.navigate", url=url)

    def close(self):
        self.link.close()
        self.process.wait(60)

    def call(self, method, **params):
        self.count += 1
        self.link.sendall(
            json.dumps({"id": self.count, "method": method, "params": params} | self.session).encode() + b"\0"
        )
        while True:
            while b"\0" not in self.inbox:
                assert (data := self.link.recv(1 << 20)), "Chromium has ended"
                self.inbox += data
            text, self.inbox = self.inbox.split(b"\0", 1)
            message = json.loads(text)
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"]["exceptionDetails"])
            if message.get("id") == self.count:
                assert "result" in message, message
                return message["result"]

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def value(self, script):
        """None if the script fails, as it does while an element is missing."""
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        return answer["result"].get("value")

    def text(self, selector="body"):
        return self.value(f"document.querySelector({json.dumps(selector)}).innerText") or ""

    def shows(self, text, selector="body", patience=15):
        until(lambda: f"{text!r} in {self.text(selector)!r}", lambda: text in self.text(selector), patience)

    def place(self, selector, across=0.5):
        script = f"""{{ const element = document.querySelector({json.dumps(selector)});
            element.scrollIntoView({{ block: "center" }}); element.getBoundingClientRect().toJSON() }}"""
        box = until(selector, lambda: self.value(script))
        return {"x": box["x"] + box["width"] * across, "y": box["y"] + box["height"] / 2}

    def mouse(self, kind, place):
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", button="left", clickCount=1, **place)

    def click(self, selector):
        place = self.place(selector)
        self.mouse("Pressed", place)
        self.mouse("Released", place)

    def enter(self, selector, text, event="change"):
        self.value(f"""{{ const element = document.querySelector({json.dumps(selector)});
            element.value = {json.dumps(text)}; element.dispatchEvent(new Event("{event}")) }}""")

    def screenshot(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            picture = self.call("Page.captureScreenshot", captureBeyondViewport=True)["data"]
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(picture))
