"""Any one-dimensional array as the numbers that a store can hold."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.errors import InputError

DTYPES = {"text": "int32", "integer": "int32", "flag": "int8", "number": "float32"}
MOST_LABELS = 2_000  # as many as a template may have clusters
LARGEST_INTEGER = 2**24  # that a float32 channel of an FCS file holds exactly


class Encoded(NamedTuple):
    kind: str
    values: NDArray
    labels: list[str]  # what 1, 2 and so on stand for, if the kind is text


def as_series(given: Any, source: str) -> pd.Series:
    """Return one value per cell. `source` names the array in an error."""
    if np.ndim(given) != 1:
        raise InputError(f"{source} has the shape {np.shape(given)}. Give one value per cell.")
    return pd.Series(given, copy=False)


def encode(values: pd.Series, source: str) -> Encoded:
    """Return the values with NaN or -1 for a cell that has none, such as None or blank text."""
    if values.dtype == object:
        values = values.convert_dtypes()
    if pd.api.types.is_float_dtype(values):
        return Encoded("number", values.to_numpy(np.float32, na_value=np.nan), [])
    if values.dtype.kind == "b":
        return Encoded("flag", values.astype("Int8").to_numpy(np.int8, na_value=-1), [])
    if values.dtype.kind in "iu":
        if ((values > LARGEST_INTEGER) | (values.astype(float) < -LARGEST_INTEGER)).any():
            raise InputError(
                f"{source} has whole numbers beyond {LARGEST_INTEGER:,}. Give them as floats."
            )
        return Encoded("integer", values.astype("Int32").to_numpy(np.int32, na_value=-1), [])
    places, distinct = values.factorize()
    texts = [str(value).strip() for value in distinct]
    labels = in_order(texts, source)
    return Encoded("text", recoded(places + 1, texts, labels), labels)


def in_order(texts: Iterable[str], source: str) -> list[str]:
    """Return the distinct labels, with "2" before "10"."""
    labels = set(texts) - {""}
    if len(labels) > MOST_LABELS:
        raise InputError(
            f"{source} has over {MOST_LABELS:,} different labels. Merge some, or give numbers."
        )
    return sorted(labels, key=lambda label: label.zfill(20) if label.isdecimal() else label)


def recoded(codes: NDArray[np.integer], old: list[str], new: list[str]) -> NDArray[np.int32]:
    """Return codes into `old` as codes into `new`. Both count from 1."""
    code_of = {label: code for code, label in enumerate(new, 1)}
    lookup = np.array([-1, *(code_of.get(label, -1) for label in old)], np.int32)
    return lookup[np.maximum(codes, 0)]


def decode(encoded: Encoded) -> pd.Series:
    kind, values, labels = encoded
    if kind == "number":
        return pd.Series(values)
    if kind == "text":
        return pd.Series(pd.Categorical.from_codes(np.maximum(values - 1, -1), labels))
    known = pd.Series(values, dtype="Int32").mask(values == -1)
    return known.astype("boolean") if kind == "flag" else known
