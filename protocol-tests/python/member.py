"""A librdkafka member of a KIP-848 group that prints each value it reads."""

import sys

from confluent_kafka import Consumer


def main(bootstrap: str, group: str, topic: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "group.protocol": "consumer",
            "auto.offset.reset": "earliest",
        }
    )
    consumer.subscribe([topic])
    while True:
        message = consumer.poll(1.0)
        if message is not None and message.error() is None:
            print((message.value() or b"").decode(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
