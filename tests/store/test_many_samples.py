"""What keeps a store of many small files small, on disk and in memory."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.file_keywords import Keywords
from cytoscale.store import Store, bundles, large_arrays
from cytoscale.store.large_arrays import RowFile
from cytoscale.store.origins import Origin, decode_origins, encode_origins

DIMENSIONS = ("sample", "cluster", "marker")
PLACE = st.integers(0, 4)
PLACES = PLACE | st.builds(slice, PLACE, st.none(), st.integers(1, 3)) | st.lists(PLACE, min_size=1)


def mostly_empty():
    values = np.random.default_rng(0).random((40, 50, 5), np.float32)
    values[:, 5:] = np.nan
    return xr.Dataset({"median": (DIMENSIONS, values), "name": ("cluster", ["a"] * 50)})


@given(st.lists(st.tuples(PLACES, PLACES, PLACES), min_size=1, max_size=3), st.booleans())
def test_any_part_of_a_large_array_is_read_as_from_memory(keys, compress):
    dataset = mostly_empty()
    content = bundles.encode_bundle(dataset, compress)
    file = RowFile(40, (50, 5))
    for row in reversed(range(40)):
        file[row] = dataset["median"].to_numpy()[row]
    stored = bundles.read_bundle(io.BytesIO(content), Path(), lazy=["median"])["median"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_arrays, "SLAB_BYTES", 2000)  # two rows
        for key in keys:
            for lazy in (stored, xr.DataArray(xr.Variable(DIMENSIONS, file.as_array()))):
                np.testing.assert_array_equal(lazy[key], dataset["median"][key])


def test_rows_that_were_never_set_are_nan():
    file = RowFile(3, (2,))
    file[1] = np.ones(2)
    found = xr.Variable(("sample", "marker"), file.as_array())
    np.testing.assert_array_equal(found, [[np.nan] * 2, [1, 1], [np.nan] * 2])


def test_compression_changes_neither_a_bundle_nor_its_hash():
    dataset = mostly_empty().assign(noise=("n", np.random.default_rng(0).random(10_000)))
    plain = io.BytesIO()
    small = io.BytesIO()
    assert bundles.write_bundle(dataset, plain) == bundles.write_bundle(dataset, small, True)
    xr.testing.assert_identical(bundles.decode_bundle(small.getvalue(), Path()), dataset)
    with zipfile.ZipFile(small) as archive:
        deflated = [entry.filename for entry in archive.infolist() if entry.compress_type]
    assert deflated == ["arr_0.npy"]
    small.seek(0)
    with np.load(small) as by_numpy:
        np.testing.assert_array_equal(by_numpy["arr_0"], dataset["median"])


def test_an_array_that_was_written_column_by_column_is_read():
    values = np.asfortranarray(mostly_empty()["median"])
    header = {"format": 1, "variables": {"median": DIMENSIONS}, "coords": [], "attrs": {}}
    file = io.BytesIO()
    np.savez(file, values, header=json.dumps(header).encode())
    np.testing.assert_array_equal(bundles.read_bundle(file, Path(), ["median"])["median"], values)


def test_what_python_is_given_does_not_depend_on_the_store(cohort):
    cohort.template(method="gmm", components=3, cells=1000, passes=0)
    for result in (cohort.assign(), cohort.result("assign"), cohort.quality()):
        xr.testing.assert_identical(pickle.loads(pickle.dumps(result)), result)


def origin_of(number, **fields):
    keywords = {"$CYT": "Helios", "$FIL": f"{number}.fcs", "$TOT": str(number % 2)}
    usual = Origin(
        f"{number}.fcs", 1, [number], "", Keywords.of(keywords), [["A", "", 1.0]], [0], None, []
    )
    return usual._replace(**fields)


def test_origins_are_stored_by_their_differences_and_come_back_whole():
    origins = {
        "first": origin_of(0),
        "alike": origin_of(1, repairs=["mended"]),
        "moved": origin_of(2, columns=[1]),
        "reordered": origin_of(3, keywords=Keywords.of({"$TOT": "1", "$CYT": "", "$FIL": ""})),
        "unmixed": origin_of(4, raw_header=[Keywords.of({"$FIL": "4"}), [["B", "", 1.0]]]),
        "channels": origin_of(5, raw_header=[Keywords.of({"$FIL": "5"}), [["B", "", 1.0]]]),
    }
    content = encode_origins(origins)
    likes = [entry.get("like") for entry in json.loads(content).values()]
    assert likes == [None, "first", None, None, None, "unmixed"]
    in_full = json.dumps({sample: origin.as_json() for sample, origin in origins.items()})
    for encoded in (content, in_full.encode()):
        found = {sample: origin.as_json() for sample, origin in decode_origins(encoded).items()}
        assert json.dumps(found) == in_full


def test_samples_of_one_panel_share_their_channels(cohort):
    assert len({id(origin.channels) for origin in Store(cohort.path).origins.values()}) == 1
