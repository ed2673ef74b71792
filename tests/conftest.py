"""The fixtures that docs/testing.md describes."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("support")

from support.brokers import ENGINE_SHAPES, SHAPES, AwsBroker, Broker, EmbeddedBroker, LocalUp  # noqa: E402
from support.engines import Bucket, DynamoDb, Engine, PostgresDatabase, Sqlite  # noqa: E402
from support.lake import Lake  # noqa: E402
from support.tenants import Issuer  # noqa: E402
from support.wire import Connection  # noqa: E402
from wadi_local import install  # noqa: E402
from wadi_local.postgres import Postgres, run_postgres  # noqa: E402
from wadi_local.process import Process, clean_environment  # noqa: E402
from wadi_local.stand_ins import StandIns, run_stand_ins  # noqa: E402

LOG_LINES_SHOWN = 150
CORE = (
    "test_produce.py::",
    "test_offsets.py::",
    "test_topics.py::",
    "test_fetch.py::test_every_offset_of_a_long_log_is_found",
    "test_durability.py::test_everything_is_there_after_kill_9",
    "test_durability.py::test_ending_the_broker_under_load",
    "test_groups.py::test_a_group_is_listed_described_and_deleted",
    "test_transactions.py::test_read_committed_skips_aborted",
    "test_upkeep.py::test_deleted_records_and_topics_free_their_objects",
    "test_compaction.py::test_aborted_records_go",
    "test_tenants.py::test_deleting_a_tenant",
)
"""The tests that run on ENGINE_SHAPES without --all or --shape, beside those that name such a shape."""
_log: list[str] = []
"""What every process printed since the last test ended."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all", action="store_true", help="also run the tests marked `long`, and all on every shape")
    parser.addoption("--shape", choices=SHAPES + ENGINE_SHAPES, help="run only the tests of this shape")


def pytest_configure() -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "shape" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("shape")
        metafunc.parametrize("shape", only.args if only else SHAPES + ENGINE_SHAPES)


def _shape_of(item: pytest.Item) -> str | None:
    if hasattr(item, "callspec") and "shape" in item.callspec.params:
        return item.callspec.params["shape"]
    only = item.get_closest_marker("shape")
    return only.args[0] if only else None


def _is_core(item: pytest.Item) -> bool:
    if _shape_of(item) not in ENGINE_SHAPES or item.get_closest_marker("shape"):
        return True
    return f"{item.path.name}::{item.name}".startswith(CORE)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def wanted(item: pytest.Item) -> bool:
        is_long = any(not mark.args or _shape_of(item) in mark.args for mark in item.iter_markers("long"))
        if is_long and not config.getoption("--all"):
            return False
        if shape := config.getoption("--shape"):
            return shape == _shape_of(item)
        return config.getoption("--all") or _is_core(item)

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo) -> Iterator[None]:
    report = yield
    if report.failed:
        report.sections.append(("Output of Wadi and the stand-ins", "\n".join(_log[-LOG_LINES_SHOWN:])))
    if call.when == "teardown":
        _log.clear()
    return report


@pytest.fixture(autouse=True)
def no_panic() -> Iterator[None]:
    """Clients retry, so a panic could pass unseen."""
    yield
    assert not [line for line in _log if "panicked at" in line]


@pytest.fixture(scope="session")
def log() -> Callable[[str], None]:
    """Takes lines that are shown if the test fails."""
    return _log.append


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory, log) -> Iterator[StandIns]:
    """MinIO and DynamoDB Local: those of `infra/local/with-stand-ins` if it runs us, else our own."""
    if "WADI_TEST_S3_URL" in os.environ:
        yield StandIns(os.environ["WADI_TEST_S3_URL"], os.environ["WADI_TEST_DYNAMODB_URL"])
    else:
        with run_stand_ins(tmp_path_factory.mktemp("stand-ins"), log) as started:
            yield started


@pytest.fixture(scope="session")
def postgres_server(log) -> Iterator[Postgres]:
    """Shared: make a database of your own in it, and don't stop it."""
    with run_postgres(log) as server:
        yield server


@pytest.fixture(scope="session")
def new_engine(request, tmp_path_factory) -> Callable[[str], Engine]:
    """Makes empty storage of the kind that a shape runs on."""

    def make(shape: str) -> Engine:
        if shape == "embedded":
            return Sqlite(tmp_path_factory.mktemp("sqlite") / "wadi.db")
        if shape == "postgres":
            return PostgresDatabase(request.getfixturevalue("postgres_server"))
        return {"s3": Bucket, "aws": DynamoDb}[shape](request.getfixturevalue("stand_ins"))

    return make


@pytest.fixture(scope="session")
def new_broker(request, tmp_path_factory, log, new_engine) -> Callable[..., Broker]:
    """Makes a broker of a shape, without starting it."""

    def make(shape: str, *, engine=None, proxied=False, processes=None, **settings: object) -> Broker:
        folder = tmp_path_factory.mktemp(shape)
        if shape == "aws" and not engine:
            return AwsBroker(folder, log, settings, request.getfixturevalue("stand_ins"), proxied, processes)
        assert not proxied and not processes, "only the aws shape has proxies and function processes"
        if shape in ENGINE_SHAPES and not engine:
            engine = new_engine(shape)
        return EmbeddedBroker(folder, log, settings, engine, shape)

    return make


@pytest.fixture(scope="session")
def shared() -> Iterator[Callable[[str, Callable[[], Broker]], Broker]]:
    """Keeps the broker of each name running, from when it is first asked for."""
    brokers: dict[str, Broker] = {}

    def get(name: str, make: Callable[[], Broker]) -> Broker:
        if name not in brokers:
            broker = make()
            broker.start()
            brokers[name] = broker
        return brokers[name]

    yield get
    for broker in brokers.values():
        broker.close()


@pytest.fixture(scope="session")
def embedded(shared, new_broker) -> Broker:
    return shared("embedded", lambda: new_broker("embedded"))


@pytest.fixture(scope="session")
def aws(shared, tmp_path_factory, log) -> Broker:
    return shared("aws", lambda: LocalUp(tmp_path_factory.mktemp("aws"), log, {}))


@pytest.fixture
def broker(shape, request, shared, new_broker) -> Broker:
    """The shared broker of each shape, on default settings. Use unique names, and don't stop it."""
    return request.getfixturevalue("aws") if shape == "aws" else shared(shape, lambda: new_broker(shape))


@pytest.fixture(scope="session")
def issuer(tmp_path_factory) -> Issuer:
    return Issuer(tmp_path_factory.mktemp("issuer"))


@pytest.fixture
def secured(shape, shared, new_broker, issuer) -> Broker:
    """A shared broker of each shape that requires a login, and believes `issuer`. Use new tenants."""
    return shared(f"secured {shape}", lambda: new_broker(shape, authentication=True, **issuer.settings))


@pytest.fixture
def start_broker(shape, new_broker) -> Iterator[Callable[..., Broker]]:
    """Starts a private broker of each shape: `start_broker(default_partitions=4)`. It is empty, unless it is given an
    `engine`, such as another broker's."""
    with ExitStack() as started:

        def start(**settings: object) -> Broker:
            broker = new_broker(shape, **settings)
            broker.start()
            started.callback(broker.close)
            return broker

        yield start


@pytest.fixture(scope="session")
def new_lake(request, tmp_path_factory) -> Iterator[Callable[[str, str], Lake]]:
    """Makes an empty lake of a kind for a shape: a bucket where the shape has stand-ins, and otherwise a folder."""
    with ExitStack() as made:

        def make(shape: str, kind: str) -> Lake:
            stand_ins = request.getfixturevalue("stand_ins") if shape in ("aws", "s3") else None
            return made.enter_context(closing(Lake(kind, tmp_path_factory.mktemp("lake"), stand_ins)))

        yield make


@pytest.fixture
def start_lake(shape, new_lake, start_broker) -> Callable[..., Lake]:
    """Starts a private broker with an empty lake: `start_lake("delta", upkeep_interval_ms=200).broker`."""

    def start(kind: str = "iceberg", **settings: object) -> Lake:
        lake = new_lake(shape, kind)
        lake.broker = start_broker(**lake.settings | settings)
        return lake

    return start


@pytest.fixture(scope="session")
def shared_lakes() -> dict[tuple[str, str], Lake]:
    return {}


@pytest.fixture
def lake_of(shape, shared, shared_lakes, new_lake, new_broker) -> Callable[[str], Lake]:
    """The shared lake of a kind. Use unique names, and don't stop its broker."""

    def get(kind: str = "iceberg") -> Lake:
        if (shape, kind) not in shared_lakes:
            lake = new_lake(shape, kind)
            lake.broker = shared(f"{kind} lake {shape}", lambda: new_broker(shape, **lake.settings))
            shared_lakes[shape, kind] = lake
        return shared_lakes[shape, kind]

    return get


@pytest.fixture
def wire(broker) -> Iterator[Connection]:
    """A raw connection to the shared broker."""
    with Connection(broker.address) as connection:
        yield connection


@pytest.fixture
def launch(tmp_path, log):
    """Starts one of Wadi's programs in an empty folder."""
    with ExitStack() as stack:

        def start(program: str, *arguments: str, **env: str) -> Process:
            command = [install.binary(program), *arguments]
            return stack.enter_context(Process(program, command, clean_environment() | env, tmp_path, log))

        yield start
