"""Runs SQL in Apache Flink, from the jars of the package `apache-flink-libraries`."""

import importlib.metadata
import re
import subprocess
from pathlib import Path


def class_path(folder):
    jars = [file.locate() for file in importlib.metadata.files("apache-flink-libraries") if file.match("lib/*.jar")]
    return ":".join(map(str, [folder, *jars]))


def run_sql(folder, statements, *settings):
    """Returns the lines that the SELECTs print."""
    script = Path(folder) / "job.sql"
    # `SET` is a statement of Flink's SQL client only.
    setting = re.compile(r"^SET '(.*)' = '(.*)';$", re.MULTILINE)
    settings += tuple(map("=".join, setting.findall(statements)))
    script.write_text(setting.sub("", statements))
    # A short job gains nothing from the optimising compiler.
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Djava.io.tmpdir={folder}"]
    path = class_path(folder)
    subprocess.run(
        ["javac", "-proc:none", "-cp", path, "-d", folder, Path(__file__).with_name("RunSql.java")], check=True
    )
    command = ["java", *options, "-cp", path, "RunSql", script, *settings]
    job = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert job.returncode == 0, job.stderr[:6000]
    return job.stdout.splitlines()
