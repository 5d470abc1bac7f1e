"""Names for exported files, which stay inside the output folder and never replace an input."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from cytoscale.stages.export.cells import unused_names
from cytoscale.stages.outputs import check_outputs
from cytoscale.store import Store

_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)


def safe_stem(text: str) -> str:
    """Return text that every file system takes as part of one visible file's name."""
    stem = re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", text).encode()[:200].decode(errors="ignore")
    return f"_{stem}" if stem.startswith(".") or _RESERVED_ON_WINDOWS.match(stem) else stem


def sample_stems(store: Store) -> dict[str, str]:
    """Return a distinct stem for each sample, the same whichever samples are exported."""
    samples = sorted(store.sheet.index)
    return dict(zip(samples, unused_names([safe_stem(name) for name in samples], []), strict=True))


def fcs_names(store: Store) -> dict[str, str]:
    """Return each sample's source file name, or its id where several files share a name."""
    sources = {sample: Path(file) for sample, file in store.sheet["file"].sort_index().items()}
    uses = Counter(path.stem.casefold() for path in sources.values())
    stems = [p.stem if uses[p.stem.casefold()] == 1 else safe_stem(s) for s, p in sources.items()]
    return {
        sample: stem + (".fcs" if path.suffix.lower() == ".h5ad" else path.suffix)
        for (sample, path), stem in zip(sources.items(), unused_names(stems, []), strict=True)
    }


def claim(store: Store, folder: Path, names: Iterable[str]) -> list[Path]:
    """Return the paths of these files, having checked them and made their folder."""
    paths = [folder / name for name in names]
    check_outputs(store, paths)
    folder.mkdir(parents=True, exist_ok=True)
    return paths
