"""The tests that run, and every part of them that does not pass, with the reason."""

from dataclasses import dataclass

PROTOCOLS = ("classic", "consumer")

NUMBERS = """
0001 0002 0003 0005 0007 0008 0011 0012 0013 0014 0015 0017 0018 0019 0020 0021 0022 0026 0029 0030
0031 0033 0034 0035 0036 0038 0039 0040 0041 0042 0044 0045 0048 0049 0050 0051 0054 0056 0057 0059
0060 0061 0063 0064 0065 0067 0068 0069 0070 0073 0075 0076 0081 0083 0084 0085 0086 0088 0089 0090
0091 0092 0093 0094 0099 0102 0103 0112 0113 0114 0118 0122 0123 0125 0127 0129 0130 0132 0137 0140
""".split()  # noqa: SIM905
"""They need nothing but one plain broker."""


@dataclass(frozen=True)
class Gap:
    """A main or a sub-test that does not pass under these group protocols."""

    number: str
    part: str
    reason: str
    protocols: tuple[str, ...] = PROTOCOLS


CLASSIC, CONSUMER = ("classic",), ("consumer",)
CLASSIC_ONLY = "The suite runs it with the classic protocol only."
EAGER = "It expects every partition to be revoked, and KIP-848 revokes only those that move."

SKIPPED = [
    Gap("0022", "do_test_consume_batch_non_existent_topic", CLASSIC_ONLY, CONSUMER),
    Gap("0081", "do_test_DescribeConsumerGroups", CLASSIC_ONLY, CONSUMER),
    Gap("0081", "do_test_DescribeConsumerGroups_with_authorized_ops", "It needs a broker with SASL and ACLs."),
    Gap("0084", "0084_destroy_flags", "The suite turns it off for this protocol, with a FIXME.", CONSUMER),
    Gap("0102", "do_test_fenced_member_classic", CLASSIC_ONLY, CONSUMER),
    Gap("0102", "do_test_fenced_member_consumer", "The suite runs it with the consumer protocol only.", CLASSIC),
    Gap("0102", "do_test_static_group_rebalance", CLASSIC_ONLY, CONSUMER),
    Gap("0113", "g_incremental_assign_call_eager", "It tests eager rebalancing, which KIP-848 lacks.", CONSUMER),
    Gap("0113", "o_java_interop", "It runs only if `sasl.mechanism` is empty, which librdkafka refuses."),
    Gap("0132", "0132_strategy_ordering", "It tests the client's assignors, which KIP-848 does not use.", CONSUMER),
]
"""The suite itself leaves these out, whatever the broker."""

FAILING = [
    Gap("0045", "do_test_non_exist_and_partchange", EAGER, CONSUMER),
    Gap("0045", "do_test_topic_remove", EAGER, CONSUMER),
]
"""These are run too, so that an entry goes when it is no longer true."""
