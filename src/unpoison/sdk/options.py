"""The settings that the SDK needs, free of where they come from."""

from dataclasses import dataclass

from unpoison.storage.planning.explaining import Costs


@dataclass(frozen=True)
class Options:
    costs: Costs
    approve_irreversible: bool
    approval_seconds: float

    def approval(self, asked: bool | float) -> float:
        """How long to wait for a person; 0 if nobody need approve."""
        return self.approval_seconds if asked is True else float(asked)
