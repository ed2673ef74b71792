"""The two uses that the suite makes of Kafka's kafka-topics.sh."""

import argparse

from confluent_kafka.admin import AdminClient, NewPartitions

parser = argparse.ArgumentParser()
parser.add_argument("--bootstrap-server", required=True)
parser.add_argument("--topic", required=True)
parser.add_argument("--partitions", type=int)
action = parser.add_mutually_exclusive_group(required=True)
action.add_argument("--alter", action="store_true")
action.add_argument("--delete", action="store_true")
arguments = parser.parse_args()

admin = AdminClient({"bootstrap.servers": arguments.bootstrap_server})
if arguments.delete:
    results = admin.delete_topics([arguments.topic])
else:
    results = admin.create_partitions([NewPartitions(arguments.topic, arguments.partitions)])
results[arguments.topic].result()
