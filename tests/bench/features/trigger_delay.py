"""How long after a write a quiet trigger's delivery begins.

Usage: tests/run tests/bench/features/trigger_delay.py -s
"""

import statistics
import time

from support.triggers import Hook, create
from support.wire import Connection

WRITES = 20
QUIET_SECONDS = 1.5
"""Long enough for the runner to have gone, so that every write needs a nudge."""


def test_delay(start_broker):
    with Hook() as hook:
        broker = start_broker(allowed_targets=hook.allowed, upkeep_interval_ms=86_400_000)
        with Connection(broker.address) as wire:
            topic, delays = wire.create_topic(), []
            create(broker, topic, hook)
            for number in range(WRITES):
                time.sleep(QUIET_SECONDS)
                sent = time.monotonic()
                wire.append(topic, b"%d" % number)
                assert hook.values(number + 1)[number] == b"%d" % number
                delays.append((hook.deliveries[number].began - sent) * 1000)
    print(f"\n{broker.shape}: median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms of {WRITES}")
    print("each:", *(f"{delay:.0f}" for delay in delays))
