"""Confluent's serializers, as the other side of the registry tests and of the benchmark.

Takes one JSON object on standard input. With `values` it writes them to `topic`. With `count` it reads so
many and prints each as JSON, or with `seconds` decodes them over and over and prints its rate.
"""

import json
import sys
import time
from typing import Any

from confluent_kafka import Consumer, Message, Producer, TopicPartition, schema_registry
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, avro, json_schema, protobuf
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, json_format, message_factory

Json = dict[str, Any]

# item.proto and order.proto of the tests, without protoc.
FILES = [
    {"name": "item.proto", "messageType": [{"name": "Item", "field": [{"name": "sku", "number": 1, "type": 9}]}]},
    {
        "name": "order.proto",
        "dependency": ["item.proto"],
        "messageType": [
            {"name": "Other", "field": [{"name": "n", "number": 1, "type": 5}]},
            {
                "name": "Order",
                "field": [
                    {"name": "id", "number": 1, "type": 5},
                    {"name": "item", "number": 2, "type": 11, "typeName": ".shop.Item"},
                ],
                "nestedType": [{"name": "Note", "field": [{"name": "text", "number": 1, "type": 9}]}],
            },
        ],
    },
]


def message_class(name: str) -> Any:
    common = {"package": "shop", "syntax": "proto3"}
    files = [json_format.ParseDict(file | common, descriptor_pb2.FileDescriptorProto()) for file in FILES]
    pool: Any = message_factory.GetMessages(files)["shop.Order"].DESCRIPTOR.file.pool
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def write(task: Json, registry: Any) -> None:
    strategy = getattr(schema_registry, f"{task.get('strategy', 'topic')}_subject_name_strategy")
    conf: Json = {"subject.name.strategy": strategy}
    if task.get("in_header"):
        conf["schema.id.serializer"] = schema_registry.header_schema_id_serializer
    references = [SchemaReference(*reference) for reference in task.get("references", [])]
    values, serialize = task["values"], Any
    if task["format"] == "protobuf":
        kind = message_class(task["message"])
        values = [json_format.ParseDict(value, kind()) for value in values]
        serialize = protobuf.ProtobufSerializer(kind, registry, conf)
    elif task["format"] == "avro":
        serialize = avro.AvroSerializer(registry, Schema(task["schema"], "AVRO", references), conf=conf)
    else:
        serialize = json_schema.JSONSerializer(Schema(task["schema"], "JSON", references), registry, conf=conf)
    producer = Producer({"bootstrap.servers": task["bootstrap"]})
    for value in values:
        headers: Any = []
        data = serialize(value, SerializationContext(task["topic"], MessageField.VALUE, headers))
        producer.produce(task["topic"], data, headers=headers, partition=0)
    assert producer.flush(60) == 0


def read(task: Json, registry: Any) -> None:
    conf: Json = {"subject.name.strategy": schema_registry.topic_subject_name_strategy}
    deserialize: Any
    if task["format"] == "protobuf":
        deserialize = protobuf.ProtobufDeserializer(message_class(task["message"]), conf, registry)
    elif task["format"] == "avro":
        deserialize = avro.AvroDeserializer(registry, task.get("schema"), conf=conf)
    else:
        deserialize = json_schema.JSONDeserializer(None, schema_registry_client=registry, conf=conf)
    consumer = Consumer({"bootstrap.servers": task["bootstrap"], "group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition(task["topic"], 0, 0)])
    records: list[Message] = consumer.consume(task["count"], 60)
    inputs = [(it.value(), SerializationContext(task["topic"], MessageField.VALUE, it.headers())) for it in records]
    values = [deserialize(*one) for one in inputs]
    if "seconds" not in task:
        plain = json_format.MessageToDict if task["format"] == "protobuf" else lambda value: value
        print(json.dumps([plain(value) for value in values]))
        return
    done, began = 0, time.perf_counter()
    while time.perf_counter() - began < task["seconds"]:
        done += len([deserialize(*one) for one in inputs])
    print(done / (time.perf_counter() - began))


if __name__ == "__main__":
    given = json.load(sys.stdin)
    (write if "values" in given else read)(given, SchemaRegistryClient({"url": given["url"]}))
