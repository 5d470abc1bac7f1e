"""Tiny FCS files, right or wrong to order."""

import numpy as np

TEXT_START = 58
EVENTS = np.array([[1, 2], [3, 4], [5, 6]], "<f4")


def build(
    data=EVENTS,
    keywords=None,
    *,
    channels=2,
    events=3,
    delimiter=b"/",
    tail=b"",
    header_shift=(0, 0),
    text_shift=(0, 0),
    header_offsets=None,
    linked=False,
):
    """Return one data set, by default of little-endian floats.

    A keyword set to None is left out. `tail` is added to TEXT as it is. The shifts move the
    stated first and last byte of DATA. `linked` points $NEXTDATA at whatever is appended.
    """
    data = bytes(data)
    pairs = {
        "$BYTEORD": "1,2,3,4",
        "$DATATYPE": "F",
        "$MODE": "L",
        "$PAR": channels,
        "$TOT": events,
    }
    for n in range(1, channels + 1):
        pairs |= {f"$P{n}N": f"FL{n}", f"$P{n}B": 32, f"$P{n}E": "0,0", f"$P{n}R": 1024}

    def text(first, last):
        offsets = {
            "$BEGINDATA": f"{first + text_shift[0]:012}",
            "$ENDDATA": f"{last + text_shift[1]:012}",
            "$NEXTDATA": f"{(last + 1) * linked:012}",
        }
        words = [
            str(word).encode().replace(delimiter, delimiter * 2)
            for pair in (offsets | pairs | (keywords or {})).items()
            if pair[1] is not None
            for word in pair
        ]
        return delimiter + delimiter.join(words) + delimiter + tail

    first = TEXT_START + len(text(1000, 1000))
    last = first + len(data) - 1
    in_header = header_offsets or (first + header_shift[0], last + header_shift[1])
    fields = "".join(f"{field:>8}" for field in (TEXT_START, first - 1, *in_header, 0, 0))
    return f"FCS3.1    {fields}".encode() + text(first, last) + data


def integers(rows, bits, order="little", keywords=None, **options):
    """Return a data set of unsigned integers, with one width in bits for each channel."""
    data = b"".join(
        int(value).to_bytes(-(-size // 8), order)
        for row in rows
        for value, size in zip(row, bits, strict=True)
    )
    layout = {"$DATATYPE": "I", "$BYTEORD": "1,2,3,4" if order == "little" else "4,3,2,1"}
    for n, size in enumerate(bits, 1):
        layout |= {f"$P{n}B": size, f"$P{n}R": 2**size}
    return build(data, layout | (keywords or {}), channels=len(bits), events=len(rows), **options)


def ascii_values(data, widths=("*", "*"), keywords=None, **options):
    layout = {"$DATATYPE": "A"} | {f"$P{n}B": width for n, width in enumerate(widths, 1)}
    return build(data, layout | (keywords or {}), channels=len(widths), **options)
