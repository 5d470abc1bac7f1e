"""Gate files: reading one safely, and putting its gates into plain data.

FlowKit supplies the scales. Its parsers are not used, since one gate that they cannot read costs
the whole file.
"""

import io
from importlib.util import find_spec
from typing import Any

import numpy as np

from cytoscale.errors import InputError
from cytoscale.locations import Location
from cytoscale.store import Store
from cytoscale.verbs.gate.tree import EVERY_SAMPLE, Imported


def read_gate_file(store: Store, file: Location) -> Imported:
    require_flowkit(f"Reading {file.name}")
    from cytoscale.verbs.gate import cytobank, gating_ml, workspace

    root = _parse(file)
    try:
        with np.errstate(all="ignore"):
            if root.tag == "Workspace":
                return workspace.read(store, root)
            if root.tag != gating_ml.ROOT:
                raise ValueError(f"its root is {root.tag}")
            document = gating_ml.GatingMlFile(root)
            entries = document.entries
            if root.find(f"*/{cytobank.INFO}") is not None:
                entries = cytobank.populations(entries)
            return Imported({EVERY_SAMPLE: gating_ml.drawn_gates_of(entries)}, document.matrices)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except Exception as error:  # a malformed file can fail in any way
        raise InputError(
            f"{file} cannot be read as a FlowJo 10 workspace or as Gating-ML 2.0 "
            f"({type(error).__name__}: {error}). Save or export it again."
        ) from None


def require_flowkit(purpose: str) -> None:
    if not find_spec("flowkit"):
        raise InputError(f"{purpose} needs FlowKit. Install it with: pip install flowkit")


def _parse(file: Location) -> Any:
    from lxml import etree

    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        document = etree.parse(io.BytesIO(file.read_bytes()), parser)
    except FileNotFoundError:
        raise InputError(f"{file} does not exist. Check the path.") from None
    except etree.XMLSyntaxError as error:
        raise InputError(
            f"{file} is not well-formed XML: {error.msg}. Save it again from FlowJo 10 as a .wsp, "
            "or export it as Gating-ML 2.0."
        ) from None
    if document.docinfo.doctype:
        raise InputError(f"{file} has a DOCTYPE, which no gate file needs. Remove it.")
    return document.getroot()
