"""The fixtures that docs/testing.md describes."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("support")

from support.brokers import SHAPES, AwsBroker, Broker, EmbeddedBroker, LocalUp  # noqa: E402
from support.tenants import Issuer  # noqa: E402
from support.wire import Connection  # noqa: E402
from wadi_local import install  # noqa: E402
from wadi_local.process import Process, clean_environment  # noqa: E402
from wadi_local.stand_ins import StandIns, run_stand_ins  # noqa: E402

LOG_LINES_SHOWN = 150
_log: list[str] = []
"""What every process printed since the last test ended."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all", action="store_true", help="also run the tests marked `long`")
    parser.addoption("--shape", choices=SHAPES, help="run only the tests of this shape")


def pytest_configure() -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "shape" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("shape")
        metafunc.parametrize("shape", only.args if only else SHAPES)


def _shape_of(item: pytest.Item) -> str | None:
    if only := item.get_closest_marker("shape"):
        return only.args[0]
    return item.callspec.params.get("shape") if hasattr(item, "callspec") else None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def wanted(item: pytest.Item) -> bool:
        if item.get_closest_marker("long") and not config.getoption("--all"):
            return False
        return config.getoption("--shape") in (None, _shape_of(item))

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


def _shared(broker: Broker) -> Iterator[Broker]:
    broker.start()
    yield broker
    broker.close()


@pytest.fixture(scope="session")
def embedded(tmp_path_factory, log) -> Iterator[Broker]:
    yield from _shared(EmbeddedBroker(tmp_path_factory.mktemp("embedded"), log, {}))


@pytest.fixture(scope="session")
def aws(tmp_path_factory, log) -> Iterator[Broker]:
    yield from _shared(LocalUp(tmp_path_factory.mktemp("aws"), log, {}))


@pytest.fixture
def broker(shape, request) -> Broker:
    """The shared broker of each shape, on default settings. Use unique names, and don't stop it."""
    return request.getfixturevalue(shape)


@pytest.fixture(scope="session")
def issuer(tmp_path_factory) -> Issuer:
    return Issuer(tmp_path_factory.mktemp("issuer"))


@pytest.fixture(scope="session")
def secured_embedded(tmp_path_factory, log, issuer) -> Iterator[Broker]:
    settings = {"authentication": True} | issuer.settings
    yield from _shared(EmbeddedBroker(tmp_path_factory.mktemp("embedded"), log, settings))


@pytest.fixture(scope="session")
def secured_aws(tmp_path_factory, log, issuer, stand_ins) -> Iterator[Broker]:
    settings = {"authentication": True} | issuer.settings
    yield from _shared(AwsBroker(tmp_path_factory.mktemp("aws"), log, settings, stand_ins))


@pytest.fixture
def secured(shape, request) -> Broker:
    """A shared broker of each shape that requires a login, and believes `issuer`. Use new tenants."""
    return request.getfixturevalue(f"secured_{shape}")


@pytest.fixture
def start_broker(shape, request, tmp_path_factory, log) -> Iterator[Callable[..., Broker]]:
    """Starts a private, empty broker of each shape: `start_broker(default_partitions=4)`."""
    with ExitStack() as started:

        def start(*, proxied: bool = False, processes: int | None = None, **settings: object) -> Broker:
            folder = tmp_path_factory.mktemp(shape)
            if shape == "aws":
                broker = AwsBroker(folder, log, settings, request.getfixturevalue("stand_ins"), proxied, processes)
            else:
                assert not proxied and not processes, "only the aws shape has proxies and function processes"
                broker = EmbeddedBroker(folder, log, settings)
            broker.start()
            started.callback(broker.close)
            return broker

        yield start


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
