"""The services that one collector fuses, of those that share a store."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from floodline_collector.model.service import Directory

# Each is a bit of a stored integer. Up to six collectors get equally many.
_LOTS = 60


@dataclass(frozen=True)
class Share:
    """Services are put in lots, and the lots are dealt to the collectors in turn."""

    # A bit for each of this collector's lots, and for each of all.
    own_lots: int = 1
    all_lots: int = 1
    # Shares leave no evidence out between them only if they were dealt on the same terms.
    terms: int = 0
    lot_of: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def dealt(cls, directory: Directory, place: int, collectors: int) -> "Share":
        lot_of = {service: 1 << number % _LOTS for number, service in enumerate(directory.names)}
        lots = sorted(set(lot_of.values()))
        return cls(sum(lots[place::collectors]), sum(lots), directory.checksum, lot_of)

    @property
    def is_whole(self) -> bool:
        return self.own_lots == self.all_lots

    @property
    def is_first(self) -> bool:
        """It takes what belongs to no service."""
        return bool(self.own_lots & 1)

    def has(self, service: str) -> bool:
        return bool(self.own_lots & self.lot_of.get(service, 1))


WHOLE = Share()
