"""The object through which a recipe of lrkit 0.1 wrote its rates, and which its pickle holds."""

from typing import Any


class OldWriter(dict[str, Any]):
    """Unpickles as what a recipe's pickle holds in its place today: `RateWriter.to_dict()`."""

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self["owns_tensors"] = True
        self["from_scheduler"] = fields["resumed"]
        self["from_optimizer"] = fields["found"]
