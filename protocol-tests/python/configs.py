"""Tells tests what the librdkafka inside confluent-kafka makes of settings. It opens no connection.

`keys` prints librdkafka's table of properties. `read` takes a JSON list of pairs on each line, and
answers with the values that result, or with false if a pair is refused.
"""

import ctypes
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

import confluent_kafka

PACKAGES = Path(confluent_kafka.__file__).parent.parent
RDKAFKA = ctypes.CDLL(str(next(PACKAGES.glob("confluent_kafka.libs/librdkafka*"))))
RDKAFKA.rd_kafka_conf_new.restype = c_void_p
RDKAFKA.rd_kafka_topic_conf_new.restype = c_void_p
RDKAFKA.rd_kafka_conf_get_default_topic_conf.restype = c_void_p
RDKAFKA.rd_kafka_conf_dump.restype = POINTER(c_char_p)
RDKAFKA.rd_kafka_topic_conf_dump.restype = POINTER(c_char_p)


def dump(function: str, conf: c_void_p) -> dict[str, str]:
    count = c_size_t()
    texts = getattr(RDKAFKA, function)(conf, byref(count))
    return {texts[i].decode(): (texts[i + 1] or b"").decode() for i in range(0, count.value, 2)}


def read(pairs: list[list[str]]) -> dict[str, str] | bool:
    conf = c_void_p(RDKAFKA.rd_kafka_conf_new())
    RDKAFKA.rd_kafka_conf_set_default_topic_conf(conf, c_void_p(RDKAFKA.rd_kafka_topic_conf_new()))
    error = ctypes.create_string_buffer(512)
    for key, value in pairs:
        if RDKAFKA.rd_kafka_conf_set(conf, key.encode(), value.encode(), error, c_size_t(512)):
            return False
    topic = dump("rd_kafka_topic_conf_dump", c_void_p(RDKAFKA.rd_kafka_conf_get_default_topic_conf(conf)))
    values = topic | dump("rd_kafka_conf_dump", conf)
    if topic["compression.codec"] != "inherit":
        values["compression.codec"] = topic["compression.codec"]
    return values


if sys.argv[1] == "keys":
    libc = ctypes.CDLL(None)
    RDKAFKA.rd_kafka_conf_properties_show(c_void_p.in_dll(libc, "stdout"))
    libc.fflush(None)
else:
    for line in sys.stdin:
        print(json.dumps(read(json.loads(line))))
