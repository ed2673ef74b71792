"""Workers of Kafka Connect, and their REST API."""

import http.client
import json
from pathlib import Path

from support.tools import kafka_jars
from wadi_local import debian, install
from wadi_local.process import Log, Process, clean_environment, free_port

LIBRARIES = (
    *("connect-api", "connect-json", "connect-runtime", "connect-transforms", "kafka-clients"),
    *("aopalliance", "classgraph", "hk2", "jackson", "jakarta", "javassist", "jersey", "jetty", "jose4j"),
    *("log4j", "maven-artifact", "osgi", "plexus", "slf4j-api", "swagger-annotations-2"),
)
SOURCE = Path(__file__).with_name("Lines.java")
CONVERTER = "org.apache.kafka.connect.storage.StringConverter"


def class_path() -> str:
    # Among Kafka's jars, Jetty 9's security module has pushed out that of Jetty 12, which the REST server needs.
    jetty = debian.unpacked("jetty", ["libjetty12-java=12.0.*"]) / "usr/share/java/jetty12-security.jar"
    ours = [jar for jar in sorted(kafka_jars().glob("*.jar")) if jar.name.startswith(LIBRARIES)]
    jars = ":".join(str(jar) for jar in [*ours, jetty] if "-9.4." not in jar.name)

    def compile_into(folder: Path) -> None:
        javac = install.system_program("javac", "default-jdk-headless")
        install.run(javac, "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", jars, "-d", folder, SOURCE)
        services = folder / "META-INF/services"
        services.mkdir(parents=True)
        (services / "org.apache.kafka.connect.source.SourceConnector").write_text("Lines$Source\n")
        (services / "org.apache.kafka.connect.sink.SinkConnector").write_text("Lines$Sink\n")

    return f"{install.cached('connectors', jars + SOURCE.read_text(), compile_into)}:{jars}"


class Worker:
    """`address` is also its name in the REST API's answers."""

    def __init__(self, settings: dict[str, object], folder: Path, log: Log) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        fixed = {
            "listeners": f"http://{self.address}",
            "key.converter": CONVERTER,
            "value.converter": CONVERTER,
            "plugin.discovery": "service_load",
        }
        file = folder / f"{self.address}.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in (fixed | settings).items()))
        java = [*install.java(), "-Xmx512m", "-Dlog4j2.level=WARN", "-cp", class_path()]
        command = [*java, "org.apache.kafka.connect.cli.ConnectDistributed", file]
        self.process = Process(f"worker {self.address}", command, clean_environment(), folder, log)

    def call(self, method: str, path: str, body: object = None):
        """The answer, or None while the worker is starting, rebalancing or ignorant of the connector."""
        assert self.process.running, self.process.output
        connection = http.client.HTTPConnection(self.address, timeout=100)
        try:
            connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read()
        except ConnectionRefusedError:
            return None
        finally:
            connection.close()
        # A worker that has waited 10 s for a killed member's session to end calls itself unhealthy.
        if response.status in (404, 409, 503) or (path, response.status) == ("/health", 500):
            return None
        assert response.status < 300, text
        return json.loads(text)

    def task_homes(self, connector: str) -> list[str]:
        """The worker of each running task. No task may have failed."""
        tasks = (self.call("GET", f"/connectors/{connector}/status") or {}).get("tasks", [])
        assert [task for task in tasks if task["state"] == "FAILED"] == []
        return [task["worker_id"] for task in tasks if task["state"] == "RUNNING"]

    def offsets(self, connector: str, field: str) -> int:
        """The sum of the connector's stored offsets."""
        answer = self.call("GET", f"/connectors/{connector}/offsets") or {"offsets": []}
        return sum(entry["offset"][field] for entry in answer["offsets"])
