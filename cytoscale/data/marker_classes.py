"""Which markers tell a cell's type, and which its state, by the panel's optional `class`."""

from cytoscale.store import Store


def modelled_markers(store: Store) -> list[str]:
    return list(store.panel.index[store.panel["modelled"]])


def has_classes(store: Store) -> bool:
    return _of_class(store, "") != modelled_markers(store)


def type_markers(store: Store) -> list[str]:
    """Return the markers to cluster on: those of class type, or else those without a class."""
    return _of_class(store, "type") or _of_class(store, "")


def state_markers(store: Store) -> list[str]:
    """Return the markers to test: all but the type markers, or those if there is no other."""
    types = type_markers(store)
    return [marker for marker in _of_class(store, "state", "") if marker not in types] or types


def _of_class(store: Store, *classes: str) -> list[str]:
    return list(store.panel.index[store.panel["modelled"] & store.panel["class"].isin(classes)])
