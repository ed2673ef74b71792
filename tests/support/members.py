"""Members of one group, polled in turn from the test's own thread."""

from collections.abc import Callable, Collection
from typing import Self

from confluent_kafka import Consumer, KafkaError

from support.librdkafka import configuration
from support.waiting import PATIENCE_SECONDS, eventually, unique

Partition = tuple[str, int]


class Member:
    def __init__(self, settings: dict[str, object], topics: Collection[str], group: "Group") -> None:
        self.client, self._group = Consumer(settings), group
        self.owned: set[Partition] = set()
        self.revoked: list[Partition] = []
        self.values: list[bytes] = []
        self.errors: list[KafkaError] = []
        self.client.subscribe(list(topics), on_assign=self._assign, on_revoke=self._revoke, on_lost=self._revoke)

    def _assign(self, _, partitions) -> None:
        for partition in ((p.topic, p.partition) for p in partitions):
            if self._group.owners.setdefault(partition, self) is not self:
                self._group.shared.append(partition)
            self.owned.add(partition)

    def _revoke(self, _, partitions) -> None:
        for partition in ((p.topic, p.partition) for p in partitions):
            self._group.owners.pop(partition, None)
            self.owned.discard(partition)
            self.revoked.append(partition)

    def poll(self) -> None:
        for message in self.client.consume(100, 0):
            if message.error():
                self.errors.append(message.error())
            else:
                self.values.append(message.value())


class Group:
    """Fails the test if a partition ever has two owners."""

    def __init__(self, address: str, **settings: object) -> None:
        self.id, self.address = unique("g"), address
        self.members: list[Member] = []
        self.owners: dict[Partition, Member] = {}
        self.shared: list[Partition] = []
        self._settings = {"group_id": self.id, "auto_offset_reset": "earliest"} | settings

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in list(self.members):
            self.remove(member)

    def add(self, *topics: str, address: str | None = None, **settings: object) -> Member:
        self.members.append(Member(configuration(address or self.address, **(self._settings | settings)), topics, self))
        return self.members[-1]

    def remove(self, member: Member) -> None:
        self.members.remove(member)
        member.client.close()

    def wait_until(self, check: Callable[[], object], what: str, seconds: float = PATIENCE_SECONDS) -> None:
        def poll_and_check() -> object:
            for member in self.members:
                member.poll()
            assert self.shared == []
            return check()

        eventually(poll_and_check, what, seconds)

    def wait_for_shares(self, *sizes: int, seconds: float = PATIENCE_SECONDS) -> None:
        """Until the members own this many partitions each, in any order."""
        wanted = sorted(sizes)
        self.wait_until(lambda: sorted(len(m.owned) for m in self.members) == wanted, f"shares of {sizes[:9]}", seconds)
