"""Reads topics with Confluent's own consumer and Avro deserializer.

Usage: read_avro.py BROKER REGISTRY_URL PREFIX

Prints a line of JSON for each record in the topics that start with PREFIX. What JSON
has no type for is printed as Python shows it, such as Decimal('1.10').
"""

import json
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

broker, registry_url, prefix = sys.argv[1:]
# The fake registry has no endpoint for associations, which newer clients ask about by default.
deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry_url}), conf={"subject.name.strategy.type": "TOPIC"})
consumer = Consumer({"bootstrap.servers": broker, "group.id": prefix, "enable.auto.commit": False, "enable.partition.eof": True})
partitions = [
    TopicPartition(name, number, OFFSET_BEGINNING)
    for name, topic in consumer.list_topics(timeout=60).topics.items()
    if name.startswith(prefix)
    for number in topic.partitions
]
consumer.assign(partitions)

unfinished = {(partition.topic, partition.partition) for partition in partitions}
while unfinished:
    record = consumer.poll(60)
    if record is None:
        sys.exit(f"the broker sent nothing more of {unfinished}")
    if record.error():
        if record.error().code() != KafkaError._PARTITION_EOF:
            raise KafkaException(record.error())
        unfinished.discard((record.topic(), record.partition()))
        continue
    key = deserialize(record.key(), SerializationContext(record.topic(), MessageField.KEY))
    value = deserialize(record.value(), SerializationContext(record.topic(), MessageField.VALUE))
    print(json.dumps({"topic": record.topic()[len(prefix) :], "key": key, "value": value}, default=repr, ensure_ascii=False, separators=(",", ":")))
consumer.close()
