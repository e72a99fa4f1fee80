"""Runs librdkafka's mock cluster, which logs its addresses, until standard input ends."""

import sys

from confluent_kafka import Producer


def main() -> None:
    host = Producer({"test.mock.num.brokers": 3})
    sys.stdin.read()
    host.flush()


if __name__ == "__main__":
    main()
