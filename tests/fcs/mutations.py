"""Damage to FCS files and the promise that must survive it, for the short and the long fuzzer."""

import re
from contextlib import suppress

import numpy as np

from cytoscale.errors import InputError
from cytoscale.fcs import open_fcs, write_fcs
from tests.fcs.builder import EVENTS, ascii_values, build, integers

ODD_VALUES = [
    *b"0 1 -1 2 7 12 24 64 65 4096 99999999 4294967296 1e38 1e308 1e-320 nan inf 1.5 * $ /".split(),
    *b"A D F I C 4,0 38,1 400,1 1,1e-320 -4,1 4,3,2,1 3,4,1,2 , 1,FL1,1 Time FL1 $P1G".split(),
    *[b"", b" ", b"\0", b"\xff\xfe", "²".encode(), b"9" * 5000],
]


def seed_files():
    rows = [[1, 2, 3], [200, 1000, 70000]]
    optional = {"$SPILLOVER": "2,FL1,FL2,1,0.1,0.2,1", "$TIMESTEP": 0.1, "$P1G": 2, "$P2S": "a/b"}
    return [
        build(keywords=optional),
        build(linked=True) + build(keywords={"$BEGINSTEXT": 60, "$ENDSTEXT": 90}),
        build(EVENTS.astype(">f8"), {"$DATATYPE": "D", "$P1B": 64, "$P2B": 64, "$BYTEORD": "2,1"}),
        build(keywords={"$P2DATATYPE": "I", "$P1S": ""}, delimiter=b"\f"),
        integers(rows, (8, 10, 24), "big", {"$P2E": "4,0", "$P3E": "5,1", "$P1G": 2}),
        ascii_values(b"1,2 3,4\n5,6", keywords={"$P1E": "4,1"}),
        ascii_values(b" 1  2 3  4 5  6", (2, 3)),
    ]


def mutate(content, rng):
    """Return the file with a few faults, drawn from a `random.Random`."""
    damaged = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        if damaged:
            rng.choice([_flip, _splice, _truncate, _set_offset, *[_set_value] * 6])(damaged, rng)
    return bytes(damaged)


def exercise(path):
    """Return whether the file opens. All but a clean refusal or a faithful export raises."""
    try:
        fcs = open_fcs(path)
        events = fcs.read(0, fcs.n_events)
    except InputError as error:
        if not str(error).startswith(f"{path}: "):
            raise
        return False
    with suppress(InputError):
        fcs.spillover()
    with suppress(InputError):
        open_fcs(path, fcs.data_sets).read(1, 3)

    out = path.with_suffix(".out")
    write_fcs(out, [events], fcs.n_events, fcs.channels, fcs.keywords)
    again = open_fcs(out).read(0, fcs.n_events)
    assert np.array_equal(again, np.where(np.isfinite(events), events, 0))
    return True


def _place(content, rng):
    """Favour the start of the file, where HEADER and TEXT are."""
    return rng.randrange(min(len(content), rng.choice([58, 600, 6000, len(content)])))


def _flip(content, rng):
    content[_place(content, rng)] = rng.randrange(256)


def _splice(content, rng):
    source, target = _place(content, rng), _place(content, rng)
    content[target : target + rng.randrange(20)] = content[source : source + rng.randrange(20)]


def _truncate(content, rng):
    del content[_place(content, rng) :]


def _set_offset(content, rng):
    at = 10 + 8 * rng.randrange(6)
    near_end = len(content) + rng.randint(-2, 2)
    content[at : at + 8] = b"%8d" % rng.choice(
        [0, -1, 58, 99999999, near_end, _place(content, rng)]
    )


def _set_value(content, rng):
    """Replace a keyword's value, and move the offsets in HEADER so that parsing goes on."""
    with suppress(ValueError, IndexError):
        offsets = [int(content[at : at + 8]) for at in (10, 18, 26, 34)]
        delimiter = re.escape(bytes([content[offsets[0]]]))
        pair = re.compile(rb"\$\w+%b([^%b]*)" % (delimiter, delimiter))
        start, end = rng.choice([m.span(1) for m in pair.finditer(content, *offsets[:2])])
        value = rng.choice([*ODD_VALUES, b"%d" % rng.randrange(len(content))]).ljust(end - start)
        content[start:end] = value
        content[18:42] = b"".join(b"%8d" % (at + len(value) - end + start) for at in offsets[1:])
