"""The named datasets, and the lookup of their files."""

import logging
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.datasets import graphsage, npz, ogb_link, ogb_node, planetoid
from dgl_infomax.errors import InputError, Option
from dgl_infomax.utils.filesystem import get_hidden_sibling, lock_path, wrap_write_errors
from dgl_infomax.utils.read_errors import ReadContext

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetEntry:
    read: Callable[[ReadContext], Dataset]
    patterns: tuple[str, ...]  # of its files, in the order that `read` takes them
    archive: str | None = None  # its name among DGL's downloads
    large: bool = False  # whether it is converted to a store in the cache


def _create_planetoid_entry(name: str, archive: str) -> DatasetEntry:
    patterns = tuple(f"ind.{name}*.{part}" for part in planetoid.PARTS)  # DGL's Cora is ind.cora_v2.*
    return DatasetEntry(planetoid.read_planetoid, patterns, archive)


def _create_npz_entry(archive: str) -> DatasetEntry:
    return DatasetEntry(npz.read_dense_bundle, (f"{archive}.npz",), archive)


_ENTRIES = {
    "cora": _create_planetoid_entry("cora", "cora_v2"),
    "citeseer": _create_planetoid_entry("citeseer", "citeseer"),
    "pubmed": _create_planetoid_entry("pubmed", "pubmed"),
    "amazon-photo": _create_npz_entry("amazon_co_buy_photo"),
    "amazon-computers": _create_npz_entry("amazon_co_buy_computer"),
    "coauthor-cs": _create_npz_entry("coauthor_cs"),
    "blogcatalog": DatasetEntry(npz.read_dense_bundle, ("blogcatalog.npz",)),
    "tolokers": DatasetEntry(npz.read_dense_bundle, ("tolokers.npz",)),
    "ppi": DatasetEntry(graphsage.read_ppi, graphsage.PPI_FILES, "ppi", large=True),
    "reddit": DatasetEntry(graphsage.read_reddit, graphsage.REDDIT_FILES, "reddit", large=True),
}
NAMES = (*_ENTRIES, *ogb_node.NAMES, *ogb_link.NAMES)


def locate_dataset(
    name: str, data_dir: Path, progress: bool, download: bool = True
) -> tuple[DatasetEntry, list[Path]]:
    """Return the entry and files of the dataset `name`, from `data_dir`, DGL's or OGB's directory, or a download."""
    if name not in _ENTRIES:
        if name in ogb_link.NAMES:
            entry = DatasetEntry(ogb_link.read_ogbl, ogb_link.list_files(name), large=True)
        else:
            entry = DatasetEntry(ogb_node.read_ogbn, ogb_node.list_files(name), large=True)
        url: str | None = ogb_node.read_metadata(name)["url"]
        directory = data_dir / ogb_node.get_official_name(name).replace("-", "_")
        fallbacks = [Path("dataset", directory.name)]
    else:
        entry, directory, url, fallbacks = _ENTRIES[name], data_dir / name, None, []
        if archive := entry.archive:
            url = f"{os.environ.get('DGL_REPO', 'https://data.dgl.ai').rstrip('/')}/dataset/{archive}.zip"
            # DGL adds a hash of the URL to the directory name. Its older releases did not.
            for root in (data_dir, Path(os.environ.get("DGL_DOWNLOAD_DIR", "~/.dgl")).expanduser()):
                fallbacks += [*sorted(root.glob(f"{archive}_{'[0-9a-f]' * 8}")), root / archive]
    for candidate in (directory, *fallbacks):
        if files := _find_files(entry, candidate):
            return entry, files
    path = directory / next(pattern for pattern in entry.patterns if not any(directory.glob(pattern)))
    if url is None or not download:
        raise InputError(f"{path} is missing and has no download. Put it there, or set {Option('data_dir')}.")
    with lock_path(directory, wait=True):
        if not _find_files(entry, directory):
            log.info("%s is missing", path)
            _download_files(entry, url, directory, progress)
    return entry, _find_files(entry, directory)


def _find_files(entry: DatasetEntry, directory: Path) -> list[Path]:
    """Return the files of `entry` in `directory`, or [] if any is missing."""
    matches = [sorted(directory.glob(pattern)) for pattern in entry.patterns]
    return [paths[0] for paths in matches] if all(matches) else []


def _download_files(entry: DatasetEntry, url: str, directory: Path, progress: bool) -> None:
    """Download `url`, and rename each complete file into `directory`. Existing files are kept."""
    from dgl_infomax.datasets.download import download_archive

    hint = f"Or unpack the archive yourself into {directory}, or point {Option('data_dir')} at a copy."
    staging_directory = get_hidden_sibling(directory, "partial")
    with wrap_write_errors(directory):
        staging_directory.mkdir(exist_ok=True)
        try:
            contents = download_archive(url, staging_directory, hint, progress)
        except InputError:
            if not any(path.stat().st_size for path in staging_directory.glob("archive.*")):
                shutil.rmtree(staging_directory)
            raise
        root = next(filter(partial(_find_files, entry), (contents, *contents.glob("*"))), None)
        if root is None:
            shutil.rmtree(staging_directory)
            raise InputError(f"{url} does not contain {', '.join(entry.patterns)}. Try again later. {hint}")
        for path in [root, *sorted(root.rglob("*"))]:
            target = directory / path.relative_to(root)
            if path.exists() and not target.exists():
                path.rename(target)
        shutil.rmtree(staging_directory)
