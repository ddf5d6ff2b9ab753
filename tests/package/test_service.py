"""The package under real systemd, from installation to purge. It needs root and debootstrap.

cross/build host && python3 tests/package/test_service.py target/dist/tidegate_*_amd64.deb
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from kit import until

DEBIAN = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tidegate-ci/bookworm"
PACKAGES = "systemd,systemd-sysv,dbus,libnss-systemd,systemd-container,mosquitto-clients,socat"
CONFIG = "/etc/tidegate/tidegate.toml"
SERIAL = """
[[source]]
name = "port"
type = "serial"
path = "/run/port"
format = "value"
starts_mid_frame = false

[[sink]]
name = "archive"
type = "file"
path = "/var/lib/tidegate/${credential:folder}"
types = ["reading"]
"""
DROP_IN = "[Service]\nWatchdogSec=3\nRestartSec=0.2\nLoadCredential=folder\n"


class Service(unittest.TestCase):
    def setUp(self):
        if not DEBIAN.exists():
            draft = DEBIAN.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            command = ["debootstrap", "--variant=minbase", f"--include={PACKAGES}", "bookworm", draft]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            draft.rename(DEBIAN)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.tree = self.folder / "tree"
        subprocess.run(["cp", "-a", DEBIAN, self.tree], check=True)
        self.write("/etc/hosts", "127.0.0.1 localhost\n")
        mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
        group = Path(next(own[1] for own in mounts if own[2] == "cgroup2")) / f"tidegate-test-{os.getpid()}"
        group.mkdir()
        command = ["unshare", "--mount", Path(__file__).with_name("boot"), self.tree, group]
        container = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        self.addCleanup(self.power_off, container, group)
        members = group / "payload/init.scope/cgroup.procs"
        self.init = until("systemd", lambda: members.exists() and members.read_text().split())[0]
        until("the boot", lambda: self.attempt("systemctl is-system-running").stdout.strip() in ("running", "degraded"))
        self.sent = []

    def power_off(self, container, group):
        container.kill()
        container.wait()
        groups = sorted((own for own in [group, *group.rglob("*")] if own.is_dir()), reverse=True)
        until("its processes to end", lambda: "populated 0" in (group / "cgroup.events").read_text())
        for own in groups:
            own.rmdir()

    def enter(self, script):
        spaces = ["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"]
        return ["nsenter", "--target", self.init, *spaces, "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script]

    def attempt(self, script):
        return subprocess.run(self.enter(script), capture_output=True, text=True, check=False, timeout=120)

    def sh(self, script):
        done = self.attempt(script)
        if done.returncode:
            self.fail(f"{script}\n{done.stdout}{done.stderr}\n{self.journal()}")
        return done.stdout.strip()

    def write(self, path, text):
        (self.tree / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (self.tree / path[1:]).write_text(text)

    def show(self, name):
        return self.sh(f"systemctl show tidegate --value --property={name}")

    def journal(self, options=""):
        return self.attempt(f"journalctl --unit=tidegate --output=cat {options}").stdout

    def status(self):
        return json.loads(self.sh("tidegate status --json"))

    def publish(self):
        """It returns once the readings have been acknowledged."""
        until("the listener", lambda: self.attempt("socat /dev/null TCP:127.0.0.1:1884").returncode == 0)
        values = range(len(self.sent), len(self.sent) + 20)
        lines = "\\n".join(json.dumps({"value": value}) for value in values)
        self.sh(f"printf '{lines}\\n' | mosquitto_pub -h 127.0.0.1 -p 1884 -q 1 -t sensors/a -l")
        self.sent += values

    def archived(self, source):
        files = self.tree.glob("var/lib/tidegate/records/*/*/*.jsonl")
        records = [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]
        return sorted({own["id"]: own["fields"]["value"] for own in records if own["source"] == source}.values())

    def await_restart(self, end_it):
        before = self.show("MainPID")
        end_it()
        until("a restart", lambda: self.show("MainPID") not in ("0", before) and self.show("SubState") == "running")

    def test_from_installation_to_purge(self):
        for step in (self.install, self.reload, self.serial_port, self.failures, self.upgrade, self.remove):
            step()

    def install(self):
        shutil.copy(PACKAGE, self.tree / "root/old.deb")
        self.sh("dpkg --install /root/old.deb")
        self.sh("cd / && md5sum --check --quiet /var/lib/dpkg/info/tidegate.md5sums")
        self.assertEqual([self.show(name) for name in ("SubState", "UnitFileState")], ["running", "enabled"])
        self.assertEqual(self.sh(f"stat --format=%U /proc/{self.show('MainPID')}"), "tidegate")
        self.sh("systemd-analyze verify --recursive-errors=no --man=no tidegate.service")
        print(self.sh("systemd-analyze security --threshold=20 tidegate").splitlines()[-1])
        self.publish()
        self.sent = []
        self.assertRegex(self.sh("tidegate status"), r"rule minute +20 +20 ")
        until("a status line", lambda: "readings a second" in self.show("StatusText"))
        denied = self.attempt("setpriv --reuid=nobody --regid=nogroup --clear-groups tidegate status")
        self.assertIn("sudo", denied.stderr)
        self.sh("setpriv --reuid=nobody --regid=tidegate --clear-groups tidegate status")

        is_set = self.sh("timedatectl show --property=NTPSynchronized --value") == "yes"
        self.assertEqual(self.status()["clock_set"], is_set)
        self.write("/etc/systemd/system/tidegate.service.d/test.conf", DROP_IN)
        self.write("/etc/credstore/folder", "records\n")
        self.sh("systemctl daemon-reload; systemctl restart tidegate")

    def reload(self):
        process = self.show("MainPID")
        self.write("/etc/tidegate/conf.d/more.toml", SERIAL.replace("starts_mid", "strats_mid"))
        self.assertNotEqual(self.attempt("systemctl reload tidegate").returncode, 0)
        until("the reason", lambda: "conf.d/more.toml:7" in self.journal("--priority=err"))
        self.assertNotIn("runs as", self.journal("--priority=notice"))
        self.write("/etc/tidegate/conf.d/more.toml", SERIAL)
        self.sh("systemctl reload tidegate")
        self.publish()
        self.assertEqual(self.show("MainPID"), process)

    def serial_port(self):
        self.sh("systemd-run socat pty,rawer,link=/run/port,group=dialout,mode=660 pty,rawer,link=/run/sensor")
        until("the port", lambda: self.status()["sources"][1]["state"] == "up")
        self.sh("echo 21.5 >/run/sensor")
        until("its reading", lambda: self.archived("port") == [21.5])

    def failures(self):
        for _ in range(7):
            self.await_restart(lambda: self.sh("systemctl kill --signal=KILL tidegate"))
        self.publish()
        time.sleep(4)
        self.assertNotIn("Watchdog timeout", self.journal())

        # Reading a pipe that no one writes to hangs the engine's thread alone.
        hang = "cd /etc/tidegate/conf.d; mkfifo x.toml; systemctl kill --signal=HUP tidegate; sleep 1; rm x.toml"
        self.await_restart(lambda: self.sh(hang))
        self.assertIn("Watchdog timeout", self.journal())
        self.publish()

        self.attempt("echo nonsense >/etc/tidegate/conf.d/x.toml; systemctl restart tidegate")
        time.sleep(1)
        self.assertEqual([self.show(name) for name in ("ActiveState", "ExecMainStatus")], ["failed", "2"])
        self.assertIn("not running", self.attempt("tidegate status").stderr)
        self.sh("rm /etc/tidegate/conf.d/x.toml; systemctl start tidegate")

    def upgrade(self):
        self.sh(f"echo '# mine' >>{CONFIG}; dpkg-deb --raw-extract /root/old.deb /root/new")
        self.sh("sed -i 's/^Version: .*/&+1/' /root/new/DEBIAN/control; dpkg-deb -Znone --build /root/new")
        self.publish()
        self.await_restart(lambda: self.sh("dpkg --install /root/new.deb"))
        self.publish()
        until(lambda: f"{self.sent} in {self.archived('devices')}", lambda: self.archived("devices") == self.sent)
        self.assertEqual(self.status()["rules"][0]["readings"]["accepted"], 20 + len(self.sent))

    def remove(self):
        self.sh("dpkg --remove tidegate")
        self.assertEqual(self.show("ActiveState"), "inactive")
        self.sh(f"grep '# mine' {CONFIG}; dpkg --install /root/new.deb")
        self.assertEqual(self.status()["sources"][0]["readings"]["accepted"], 20 + len(self.sent))
        self.sh("dpkg --purge tidegate")
        self.assertEqual(self.sh("find /etc /var/lib /usr /run -name '*tidegate*' | grep -v service.d || true"), "")


if __name__ == "__main__":
    PACKAGE = sys.argv.pop(1)
    unittest.main()
