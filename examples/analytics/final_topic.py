"""Prints the total that each address has received, from a `topic` export of ERC-20 transfers.

    python final_topic.py BOOTSTRAP TOPIC

It needs only `pip install confluent-kafka`. Every record is final and comes once, so there is nothing to undo or skip.
"""

import json
import sys
from collections import Counter

from confluent_kafka import Consumer

QUIET_SECONDS = 3


def main(bootstrap: str, topic: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": f"totals-{topic}",
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe([topic])
    totals: Counter[str] = Counter()
    while (message := consumer.poll(QUIET_SECONDS if totals else 60)) is not None:
        if message.error():
            sys.exit(str(message.error()))
        transfer = json.loads(message.value())
        totals[transfer["to"]] += int(transfer["value"])
    consumer.close()
    for address, total in totals.most_common():
        print(address, total)


if __name__ == "__main__":
    main(*sys.argv[1:])
