"""The names under which stores appear in sentences and tables. JSON output keeps their ids."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from kiosko_dq.table.formatting import format_list


@dataclass(frozen=True)
class StoreNames:
    names_by_id: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_counts(cls, *frames: pl.DataFrame) -> StoreNames:
        """Take each store's latest `store_name` from those partition counts that have one."""
        named = [
            frame.select("store", "day", "store_name") for frame in frames if "store_name" in frame
        ]
        if not named:
            return cls()
        partitions = pl.concat(named).drop_nulls(["store", "store_name"])
        latest = partitions.sort("day", maintain_order=True).unique("store", keep="last")
        names = dict(latest.select("store", "store_name").iter_rows())
        store_counts = Counter(names.values())
        return cls(
            {
                store: name if store_counts[name] == 1 else f"{name} ({store})"
                for store, name in names.items()
            }
        )

    def format_store(self, store: str) -> str:
        """Return the store's name, or else its id. A numeric id becomes `Store 5`."""
        return self.names_by_id.get(store) or (f"Store {store}" if store.isdigit() else store)

    def format_stores(self, stores: Iterable[str], max_items: int = 5) -> str:
        return format_list([self.format_store(store) for store in stores], max_items)
