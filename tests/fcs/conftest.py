import pytest

from cytoscale.errors import InputError
from cytoscale.fcs import open_fcs


@pytest.fixture
def load(tmp_path):
    """Open the given bytes as sample.fcs."""

    def load(content, data_set=1):
        (tmp_path / "sample.fcs").write_bytes(content)
        return open_fcs(tmp_path / "sample.fcs", data_set)

    return load


@pytest.fixture
def refusal(load):
    """Return the message with which the given bytes are refused."""

    def refusal(content):
        with pytest.raises(InputError, match=r"sample\.fcs: ") as caught:
            load(content).read(0, 10)
        return str(caught.value)

    return refusal
