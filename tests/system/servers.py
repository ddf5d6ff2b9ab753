"""A real PostgreSQL, and the mock cluster of librdkafka, which stands in for Kafka."""

import ctypes
import glob
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from kit import until, unused_port
from upstream import sink

FLEET = Path(__file__).parents[2] / "config/fleet"


class Postgres:
    """Its database `fleet` belongs to the role `gateway`, whose password is `secret`."""

    def __init__(self, test, tls=False, place="/dev/shm"):
        self.port, self.programs = unused_port(), Path(max(glob.glob("/usr/lib/postgresql/*/bin")))
        self.folder = Path(test.enterContext(tempfile.TemporaryDirectory(dir=place)))
        self.user = {"user": "postgres"} if os.geteuid() == 0 else {}
        settings = f"port={self.port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories='{self.folder}'\n"
        if tls:
            test.certificate("ca")
            test.certificate("server", "ca", "subjectAltName=IP:127.0.0.1")
            for name in ("server.pem", "server.key"):
                shutil.copy(test.folder / name, self.folder)
            settings += "ssl=on\nssl_cert_file='../server.pem'\nssl_key_file='../server.key'\n"
        if self.user:
            subprocess.run(["chown", "-R", "postgres", self.folder], check=True)
        self.run("initdb", "-N", "-U", "admin", "-E", "UTF8", "--auth-host=scram-sha-256", "data")
        with (self.folder / "data/postgresql.conf").open("a") as file:
            file.write(settings)
        self.start()
        test.addCleanup(self.crash)
        self.do("CREATE ROLE gateway LOGIN PASSWORD 'secret'", "postgres")
        self.do("CREATE DATABASE fleet OWNER gateway", "postgres")

    def run(self, program, *arguments, check=True):
        command = [self.programs / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False, **self.user)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def start(self):
        command = [self.programs / "postgres", "-D", "data"]
        self.process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL, **self.user)
        until(
            "the server",
            lambda: "accepting" in self.run("pg_isready", "-h", self.folder, "-p", str(self.port), check=False),
        )

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def do(self, statement, database="fleet"):
        return self.run(
            "psql", "-XAt", "-h", self.folder, "-p", str(self.port), "-U", "admin", database, "-c", statement
        )

    def rows(self, query):
        until("the tables", lambda: self.do("SELECT to_regclass('tidegate_totals')").strip())
        return json.loads(self.do(f"SELECT coalesce(jsonb_agg(found), '[]') FROM ({query}) AS found"))

    def sink(self, settings="", username="gateway", password="secret", host="127.0.0.1"):
        login = f'username = "{username}"\npassword = "{password}"'
        return sink("postgres", f'url = "postgres://{host}:{self.port}/fleet"\n{login}\n{settings}')


class Kafka:
    """Three brokers, and the topic `tidegate`."""

    PARTITIONS = 7

    def __init__(self, test):
        self.library = library = ctypes.CDLL("librdkafka.so.1")
        for name in ("conf_new", "new", "mock_cluster_new"):
            getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        settings, error = ctypes.c_void_p(library.rd_kafka_conf_new()), ctypes.create_string_buffer(512)
        library.rd_kafka_conf_set(settings, b"log_level", b"0", error, ctypes.c_size_t(512))
        client = ctypes.c_void_p(library.rd_kafka_new(0, settings, error, ctypes.c_size_t(512)))
        self.cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(client, 3))
        test.addCleanup(library.rd_kafka_destroy, client)
        test.addCleanup(library.rd_kafka_mock_cluster_destroy, self.cluster)
        self.brokers = library.rd_kafka_mock_cluster_bootstraps(self.cluster).decode()
        self.do("topic_create", b"tidegate", self.PARTITIONS, 3)

    def do(self, name, *arguments):
        return getattr(self.library, f"rd_kafka_mock_{name}")(self.cluster, *arguments)

    def fail_writes(self, code, times):
        errors = (ctypes.c_int * times)(*[code] * times)
        self.do("push_request_errors_array", ctypes.c_int16(0), ctypes.c_size_t(times), errors)

    def kcat(self, *arguments, given=None):
        command = ["kcat", "-q", "-b", self.brokers, *arguments]
        return subprocess.run(command, input=given, capture_output=True, text=True, check=True, timeout=60).stdout

    def messages(self, topic="tidegate"):
        """Each has a `partition`, a `key` and a `payload`. Those of a partition are in order."""
        return [json.loads(line) for line in self.kcat("-CeJ", "-t", topic, "-X", "check.crcs=true").splitlines()]

    def sink(self, settings=""):
        return sink("kafka", f'url = "kafka://{self.brokers}"\n{settings}')
