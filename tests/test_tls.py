"""TLS and client certificates."""

import ssl
import time
from pathlib import Path

import pytest
from confluent_kafka import Producer

from support.certificates import EC, RSA, Authority
from support.librdkafka import configuration, consumer, produce, take
from support.login_tours import java, kafkajs, tour
from support.starting import ANY_PORT, assert_stops
from support.tenants import new_user
from support.waiting import eventually
from support.wire import Connection

PASSPHRASE = ("-passout", "pass:open sesame")


def der(cert: Path) -> bytes:
    return ssl.PEM_cert_to_DER_cert(cert.read_text())


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


def is_refused(address: str, **settings) -> bool:
    reports = []
    producer = Producer(configuration(address, message_timeout_ms=2000, **settings) | {"log_level": 0})
    producer.produce("refused", b"x", on_delivery=lambda error, _: reports.append(error))
    producer.flush(30)
    return not reports or reports[0] is not None


def test_records_pass_over_tls_only_and_the_certificate_is_renewed_without_a_restart(start_broker, authority):
    bundle = authority.write(*authority.issue())
    broker = start_broker(cert=bundle, key=bundle)
    tls = {"security_protocol": "SSL", "ssl_ca_location": str(authority.cert)}
    values = [bytes([n]) * 300_000 for n in range(20)]
    produce(broker.address, "sealed", values, **tls)
    with Connection(broker.address) as plaintext, pytest.raises(ConnectionError):
        plaintext.metadata()

    with consumer(broker.address, "sealed", **tls) as client:
        assert [message.value() for message in take(client, 20)] == values
        old, (cert, key) = authority.served_certificate(broker.port), authority.issue()
        bundle.write_bytes(cert.read_bytes())
        time.sleep(1.1)
        assert authority.served_certificate(broker.port) == old, "half a renewal leaves the old files in force"
        bundle.write_bytes(key.read_bytes() + cert.read_bytes())
        eventually(lambda: authority.served_certificate(broker.port) == der(cert), "the new certificate")

        produce(broker.address, "sealed", [b"after"], **tls)
        assert take(client, 1)[0].value() == b"after"


def test_a_client_certificate_names_its_tenant_and_sasl_works_beside_it(start_broker, authority, tmp_path):
    cert, key = authority.issue()
    broker = start_broker(cert=cert, key=key, client_ca=authority.cert, authentication=True, front_secret="s" * 32)
    user, other = new_user(broker), new_user(broker)
    bundle = authority.write(*authority.issue(user.login))
    tls = {"security_protocol": "SSL", "ssl_ca_location": str(authority.cert)}

    def holding(path: Path) -> dict[str, object]:
        return tls | {"ssl_certificate_location": str(path), "ssl_key_location": str(path)}

    produce(broker.address, "by-certificate", [b"mine"], **holding(bundle))
    for login, expected in [(user, True), (other, False)]:
        settings = login.librdkafka("SCRAM-SHA-512") | holding(bundle) | {"security_protocol": "SASL_SSL"}
        topics = Producer(configuration(broker.address, **settings)).list_topics(timeout=30).topics
        assert ("by-certificate" in topics) == expected
    files = {"WADI_TEST_AUTHORITY": str(authority.cert), "WADI_TEST_BUNDLE": str(bundle)}
    for client, mechanism in [(java, "SCRAM-SHA-256"), (kafkajs, "PLAIN")]:
        named = new_user(broker)
        bundle.write_bytes(authority.write(*authority.issue(named.login)).read_bytes())
        seen = tour(client, broker, named, "", 3, "CERTIFICATE", mechanism, **files)
        assert [numbers[0] for numbers in seen.values()] == [3, 3]

    assert is_refused(broker.address, **tls)
    assert is_refused(broker.address, **holding(authority.write(*Authority(tmp_path).issue(user.login))))
    assert is_refused(broker.address, **holding(authority.write(*authority.issue(f"{user.tenant}/nobody"))))


@pytest.mark.parametrize(
    ("kind", "conversion", "passphrase"),
    [
        (EC, ("ec",), None),
        (RSA, ("rsa", "-traditional"), None),
        (("-newkey", "ed25519"), ("pkey",), None),
        (RSA, ("pkcs8", "-topk8", *PASSPHRASE), b"open sesame\n"),
        (EC, ("pkcs8", "-topk8", "-v2", "aes-128-cbc", *PASSPHRASE), b"open sesame"),
        (EC, ("pkcs8", "-topk8", "-scrypt", *PASSPHRASE), b"open sesame\r\n"),
    ],
)
def test_each_kind_of_key_opens_even_in_a_bundle_saved_on_windows(launch, authority, kind, conversion, passphrase):
    cert, key = authority.issue(kind=kind)
    text = authority.convert(key, *conversion).read_bytes() + b"Bag Attributes\n" + cert.read_bytes()
    bundle = authority.write(b"\xef\xbb\xbf", text.replace(b"\n", b"\r\n"))
    flags = ["--key-passphrase-file", authority.write(passphrase)] if passphrase else []

    process = launch("wadi", *ANY_PORT, "--cert", bundle, "--key", bundle, *flags)

    assert authority.served_certificate(process.wait_for_port()) == der(cert)


@pytest.mark.parametrize(
    ("conversion", "words"),
    [
        (("ec", "-aes256"), ["legacy PEM encryption", "AES-256-CBC", "openssl pkcs8 -topk8"]),
        (("pkcs8", "-topk8", "-v2prf", "hmacWithSHA1"), ["SHA-1", "openssl pkcs8 -topk8"]),
        (("pkcs8", "-topk8", "-v1", "PBE-SHA1-3DES"), ["PBE-SHA1-3DES", "openssl pkcs8 -topk8"]),
        (("pkcs8", "-topk8", "-v2", "des3"), ["DES-EDE3-CBC", "openssl pkcs8 -topk8"]),
    ],
)
def test_weak_encryption_is_refused_with_its_name_and_the_cure(launch, authority, conversion, words):
    cert, key = authority.issue()
    bundle = authority.write(authority.convert(key, *conversion, *PASSPHRASE), cert)
    passphrase = authority.write(b"open sesame")

    process = launch("wadi", *ANY_PORT, "--cert", bundle, "--key", bundle, "--key-passphrase-file", passphrase)

    assert_stops(process, *words)


def test_any_problem_stops_start_up(launch, authority):
    cert, key = authority.issue()
    encrypted = authority.convert(key, "pkcs8", "-topk8", *PASSPHRASE)
    wrong = authority.write(b"wrong")
    for flags, words in [
        (["--cert", cert], "--cert needs --key"),
        (["--key", key], "--key needs --cert"),
        (["--client-ca", cert], "--client-ca needs --cert"),
        (["--cert", "", "--key", ""], "cannot read --cert"),
        (["--cert", cert, "--key", authority.issue()[1]], "does not match"),
        (["--cert", key, "--key", key], "no PEM certificate"),
        (["--cert", cert, "--key", cert], "no readable PEM private key"),
        (["--cert", cert, "--key", encrypted], "add --key-passphrase-file"),
        (["--cert", cert, "--key", encrypted, "--key-passphrase-file", wrong], "passphrase"),
        (["--cert", cert, "--key", key, "--key-passphrase-file", wrong], "leave out --key-passphrase-file"),
        (["--cert", cert, "--key", key, "--client-ca", key], "--client-ca"),
        (["--front-secret", "short"], "fewer than 16 bytes"),
        (["--oauth-issuer", "tests"], "give all three"),
    ]:
        assert_stops(launch("wadi", *ANY_PORT, *flags), words)
