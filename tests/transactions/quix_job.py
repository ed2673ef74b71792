"""A consume-transform-produce job: for each number, writes it with the running total of its key.

Usage: quix_job.py ADDRESS SOURCE SINK
"""

import sys
import time

from quixstreams import Application, State


def add(number: int, state: State) -> list[int]:
    total = state.get("total", 0) + number
    state.set("total", total)
    # Slow enough that a kill finds a transaction open.
    time.sleep(0.005)
    return [number, total]


def main(address: str, source: str, sink: str) -> None:
    app = Application(
        broker_address=address,
        consumer_group=f"{sink}-job",
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_every=40,
        commit_interval=0.5,
        # A static member, so that a restart need not wait for the session of the run that was killed.
        consumer_extra_config={"group.instance.id": "only"},
        # Each run has a new transactional id, so what a killed run left open ends only by its time-out.
        producer_extra_config={"transaction.timeout.ms": 8000},
    )
    app.dataframe(app.topic(source)).apply(add, stateful=True).to_topic(app.topic(sink))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
