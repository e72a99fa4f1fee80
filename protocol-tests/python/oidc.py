"""Logs in with librdkafka's own OIDC client. Takes the settings as arguments of the form KEY=VALUE."""

import sys

from confluent_kafka import Producer

Producer(dict(setting.split("=", 1) for setting in sys.argv[1:])).list_topics(timeout=60)
