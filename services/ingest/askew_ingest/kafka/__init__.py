"""Kafka topics as a source of samples and events."""

from collections.abc import Callable
from importlib.util import find_spec

from askew.errors import InvalidInput
from askew.runtime.database import Place
from askew.runtime.service import Service
from askew.v1.kafka_pb2 import KafkaStatus
from askew_ingest.protocols.exchange import Store


def read_kafka(service: Service, store: Store, place_of: Callable[[str], Place]) -> Callable[[], KafkaStatus | None]:
    """Start reading, if ASKEW_KAFKA asks for it, and return what gives the status. `place_of` finds a store by name."""
    if not service.settings.kafka:
        return lambda: None
    if find_spec("confluent_kafka") is None:
        raise InvalidInput("ASKEW_KAFKA needs confluent-kafka. Install Askew with its extra, as askew[kafka].")
    from askew_ingest.kafka.positions import Positions
    from askew_ingest.kafka.reader import Reader
    from askew_ingest.kafka.settings import read_settings

    positions = Positions(lambda: place_of("kafka"))
    service.on_close(positions.close)
    reader = Reader(read_settings(service.settings.kafka), store, positions)
    service.on_close(reader.close)
    service.repeat(reader.step)
    return reader.status
