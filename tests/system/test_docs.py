"""Every complete configuration in the docs passes `check`, and every link leads somewhere."""

import os
import re
import subprocess
from pathlib import Path

from kit import TIDEGATE, SystemTest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    found = []
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        name = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.append(next(own for own in (name, *(f"{name}-{n}" for n in range(1, 99))) if own not in found))
    return found


class Docs(SystemTest):
    def test_every_link_leads_to_a_file_and_a_heading_and_every_page_is_linked(self):
        broken, linked = [], set()
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
                target = (page.parent / path).resolve() if path else page
                linked |= {target} if page == PAGES[0] else set()
                if not target.exists() or anchor and anchor not in anchors(target):
                    broken.append(f"{page.name}: {path}#{anchor}")
        self.assertEqual(broken, [])
        self.assertEqual(set(PAGES[1:]) - linked, set())

    def test_every_complete_configuration_passes_check(self):
        self.certificate("ca")
        self.certificate("devices-ca")
        self.certificate("gateway", "ca")
        for script in ROOT.glob("config/recipes/*.rhai"):
            (self.folder / script.name).write_bytes(script.read_bytes())
        (self.folder / "pump.hash").write_text(
            subprocess.check_output([TIDEGATE, "hash-password"], input="x", text=True)
        )
        checked = 0
        for page in PAGES:
            blocks = [(language, text) for _, language, text in BLOCK.findall(page.read_text())]
            for index, (language, text) in enumerate(blocks):
                if language != "toml" or "[[source]]" not in text or "…" in text:
                    continue
                # A script stands right after its configuration.
                for name in re.findall(r'file = "(\w+\.rhai)"', text):
                    if script := next((own for kind, own in blocks[index : index + 2] if kind in ("rust", "rhai")), ""):
                        (self.folder / name).write_text(script)
                (self.folder / "tidegate.toml").write_text(text)
                done = self.complete("check", env=os.environ | dict.fromkeys(re.findall(r"\$\{(\w+)}", text), "x" * 16))
                with self.subTest(page=page.name, block=index):
                    self.assertEqual(done.returncode, 0, done.stderr)
                checked += 1
        self.assertGreater(checked, 10)
