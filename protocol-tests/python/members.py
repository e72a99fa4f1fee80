"""librdkafka members of one group, started and stopped by lines on standard input.

`tests/groups/crowd.rs` describes the lines that come in and go out.
"""

import os
import sys
import threading
import time
from collections.abc import Callable

from confluent_kafka import Consumer, TopicPartition


def say(name: str, verb: str, what: object) -> None:
    os.write(1, f"{time.time_ns() // 1000} {name} {verb} {what}\n".encode())


def run(name: str, topic: str, settings: dict[str, str], stop: threading.Event) -> None:
    def announce(verb: str) -> Callable[[Consumer, list[TopicPartition]], None]:
        def callback(_: Consumer, partitions: list[TopicPartition]) -> None:
            for partition in partitions:
                say(name, verb, partition.partition)

        return callback

    consumer = Consumer(settings)
    consumer.subscribe([topic], announce("gain"), announce("drop"), announce("lose"))
    while not stop.is_set():
        message = consumer.poll(0.1)
        if message is not None and message.error() is not None:
            say(name, "fail", message.error())
        elif message is not None:
            say(name, "read", (message.value() or b"").decode())
    consumer.close()
    say(name, "stop", "")


def main(topic: str) -> None:
    stops: dict[str, threading.Event] = {}
    say("all", "ready", "")
    for line in sys.stdin:
        verb, name, *pairs = line.split()
        if verb == "start":
            settings = dict(pair.split("=", 1) for pair in pairs)
            stops[name] = threading.Event()
            threading.Thread(target=run, args=(name, topic, settings, stops[name])).start()
        else:
            stops[name].set()


if __name__ == "__main__":
    main(*sys.argv[1:])
