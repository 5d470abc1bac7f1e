"""Which samples stand for each batch in registration."""

import pandas as pd

from cytoscale.errors import InputError, listing
from cytoscale.store import Store


def choose_anchors(store: Store, anchor: str | None) -> tuple[str, dict[str, list[str]]]:
    """Return the kind of anchor, and the samples that make up each batch's."""
    batches = store.column("batch")
    sheet = pd.DataFrame({"batch": batches, "control": store.sheet["control"]})
    sheet = sheet.assign(subject=store.sheet.get("subject", ""))[store.n_cells > 0]
    if sheet["batch"].nunique() < 2:
        raise InputError(
            "All samples are in one batch, so there is nothing to register. "
            "Leave this stage out, or correct the sheet's `batch` column."
        )
    anchor = anchor or ("controls" if sheet["control"].any() else "consensus")
    chosen = sheet[sheet["control"] == (anchor == "controls")]
    if anchor == "controls" and len(chosen):
        # Only aliquots of one material can be compared across batches.
        chosen = chosen[chosen["subject"] == chosen.groupby("subject")["batch"].nunique().idxmax()]
    if without := sorted(set(sheet["batch"]) - set(chosen["batch"])):
        lack, cure = {
            "controls": ("the control that the others share", "choose --anchor consensus"),
            "consensus": ("samples other than controls", "choose --anchor controls"),
        }[anchor]
        raise InputError(
            f"These batches lack {lack}: {listing(without)}. "
            f"Correct the sheet's `control` and `subject` columns, or {cure}."
        )
    return anchor, {batch: sorted(rows.index) for batch, rows in chosen.groupby("batch")}
