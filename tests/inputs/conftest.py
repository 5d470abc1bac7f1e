import numpy as np
import pytest

from cytoscale.fcs import Channel, write_fcs


@pytest.fixture
def fcs(tmp_path):
    """Write a small FCS file under `tmp_path`. Channels are "name" or "name=label"."""

    def write(name, channels=("FITC-A=CD3", "PE-A=CD4"), keywords=None, n_events=3, applied=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        described = [Channel(*channel.partition("=")[::2], 262144.0) for channel in channels]
        events = np.ones((n_events, len(channels)), dtype=np.float32)
        write_fcs(path, [events], n_events, described, keywords or {}, applied)
        return path

    return write


@pytest.fixture
def table(tmp_path):
    """Write text as a table under `tmp_path`."""

    def write(text, name="samples.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return write
