"""The project's `exports`: which logs go to which topic or lake."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rflow.abi import Event
from rflow.errors import UserError
from rflow.expr import Expression
from rflow.schemas.keys import digest
from rflow.schemas.project.subscriptions import Source, Subscription
from rflow.schemas.tables import stored_name

S3_SCHEME = "s3://"


@dataclass(frozen=True)
class S3Access:
    """What the environment says about S3. For whatever it leaves out, the AWS SDK has its own ways."""

    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)

    @property
    def secrets(self) -> list[str]:
        return [secret for secret in (self.secret_key, self.session_token) if secret]

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "S3Access":
        def first(*names: str) -> str | None:
            return next((value for name in names if (value := environ.get(f"AWS_{name}", "").strip())), None)

        credentials = map(first, ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"))
        return cls(first("ENDPOINT_URL_S3", "ENDPOINT_URL"), first("REGION", "DEFAULT_REGION"), *credentials)


@dataclass(frozen=True)
class Lake:
    """A folder of Parquet files, on disk or in S3."""

    location: str  # an absolute path, or s3://BUCKET/PREFIX
    written: str  # as the project file has it, which is the same on every machine
    every_seconds: float = 10.0
    s3: S3Access | None = None  # None: on disk

    def __str__(self) -> str:
        return f"parquet {self.written}"


@dataclass(frozen=True)
class FinalTopic:
    name: str
    key: Expression | str = "id"  # a string names a field of the record
    partitions: int | None = None  # None: one if rflow creates the topic, else as many as it has

    def __str__(self) -> str:
        return f"topic {self.name}"


@dataclass(frozen=True)
class Export:
    """Its subscriptions, one for each network, make the indexer fetch its events and the sink store them."""

    name: str
    destination: Lake | FinalTopic
    subscriptions: tuple[Subscription, ...]
    where: Expression | None = None

    def on(self, network: str) -> Subscription | None:
        return next((each for each in self.subscriptions if each.network == network), None)

    @property
    def sources(self) -> list[Source]:
        """One for each event, whatever its networks."""
        found = {event_label(source): source for each in self.subscriptions for source in each.sources}
        return list(found.values())


def event_label(source: Source) -> str:
    """Names an event in an export's checkpoint. Unlike the source's id, it survives an edit of the addresses."""
    return label_of(source.contract, source.event.signature)


def label_of(contract: str, signature: str) -> str:
    return f"{contract}.{signature}"


def event_identities(subscription: Subscription) -> dict[str, str]:
    """By `event_label`, a digest of what the event yields. It stays the same when its contract is renamed."""
    ids: dict[str, set[str]] = {}
    for source in subscription.sources:
        ids.setdefault(event_label(source), set()).add(replace(source, contract="").plain_id)
    return {label: digest(sorted(each))[:12] for label, each in ids.items()}


def folder_name(event: Event) -> str:
    """The name of an event's folder in a lake. It is named as its table is, but keeps its letter case."""
    return stored_name(event, event.name)


def split_event_name(text: str) -> tuple[str, str]:
    """Splits CONTRACT.EVENT. A contract's name may hold dots, and the event may be a signature."""
    name, bracket, types = text.strip().partition("(")
    contract, _, event = name.rpartition(".")
    if not contract or not event:
        raise UserError("an event is named as CONTRACT.EVENT, such as USDC.Transfer")
    return contract, event + bracket + types
