"""Safe writes: path resolution, output validation, atomic files, locks and free space."""

import glob
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile, gettempdir, mkdtemp

from dgl_infomax.errors import InputError, Option
from dgl_infomax.utils.directories import HIDDEN_PREFIX, copy_permissions, list_managed_files

PathLike = str | os.PathLike[str]

_SCRATCH_PREFIX = f"{HIDDEN_PREFIX}scratch-"
_SCRATCH_STARTUP_SECONDS = 60


def resolve_user_path(path: PathLike) -> Path:
    """Return `path` as an absolute path with `~` expanded. Call it once, where a user's path enters the package.

    A symbolic link to a file keeps its own name, because the suffix determines the file format.
    """
    absolute = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib raises on a name like ~old.csv)
    return absolute.resolve() if absolute.is_dir() else absolute.parent.resolve() / absolute.name


def get_default_directory(directory: PathLike | None, variable: str, default_name: str) -> Path:
    """Return `directory`, or else the environment `variable`, or else `default_name` in the user's cache."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    default = Path(cache_home, "dgl_infomax", default_name)
    return resolve_user_path(directory or os.environ.get(variable) or default)


def _is_same_file(first: Path, second: Path) -> bool:
    """Compare by inode, which covers hard links and letter case, or by resolved path if a file does not exist."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def _is_part_of_source(target: Path, source: Path) -> bool:
    """Return whether reading `source` (a file, directory or glob pattern) would read the resolved `target`."""
    if source.is_dir():
        if managed_files := list_managed_files(source):  # a run or store has no other parts
            return any(_is_same_file(target, source / name) for name in managed_files)
        entries = [source, *source.rglob("*")]  # an entry may link to a path outside `source`
        return any(
            _is_same_file(path, entry)
            for entry in entries
            for path in ((target, *target.parents) if entry.is_dir() else (target,))
        )
    if os.path.lexists(source):
        return _is_same_file(target, source)
    directories = map(os.path.realpath, glob.glob(str(source.parent)))  # noqa: PTH207
    patterns = [source, *(Path(glob.escape(directory), source.name) for directory in directories)]
    return any(target.match(str(pattern)) for pattern in patterns) or any(
        _is_same_file(target, Path(match))
        for match in glob.glob(str(source))  # noqa: PTH207
    )


def validate_outside_sources(path: Path, sources: object) -> None:
    """Raise an `InputError` if writing the file or directory `path` would replace a source or add a part to one.

    Args:
        path: The output path.
        sources: Files, directories and glob patterns, in any nesting of lists, tuples, sets and dicts.
            Other values, such as None or a DataFrame, are ignored.
    """
    if isinstance(sources, dict | list | tuple | set):
        for source in sources.values() if isinstance(sources, dict) else sources:
            validate_outside_sources(path, source)
    elif isinstance(sources, str | os.PathLike) and sources:
        source = resolve_user_path(sources)
        if _is_part_of_source(path.resolve(), source):
            relation = "is a source" if source.is_file() else f"is inside {source}, which is a source"
            raise InputError(
                f"{path} {relation} of this result, so it is never written. Choose another path."
            )


def validate_output_path(
    path: PathLike,
    *,
    overwrite: bool,
    sources: object = (),
    is_replaceable: Callable[[Path], bool] | None = None,
) -> Path:
    """Validate a result's path before the work starts. Then write it with `write_atomically`.

    Args:
        path: The path that the user specified. It must not be a file of a run or store.
        overwrite: Whether an existing file may be replaced.
        sources: The job's inputs, as in `validate_outside_sources`.
        is_replaceable: Tests whether an existing, non-empty file is an earlier result of the same type.

    Returns:
        The absolute path.
    """
    path = resolve_user_path(path)
    with wrap_write_errors(path):
        target = path.resolve()
        if target.name.lower() in list_managed_files(target.parent):
            raise InputError(
                f"{path} is part of {target.parent}, so it is never replaced. Choose another path."
            )
        validate_outside_sources(path, sources)
        if not path.exists():
            return path
        if not path.is_file():
            raise InputError(f"{path} exists and is not a file. Choose another path.")
        if not overwrite:
            raise InputError(f"{path} exists. Choose another path, or pass {Option('overwrite', True)}.")
        if is_replaceable and path.stat().st_size and not is_replaceable(path):
            raise InputError(
                f"{path} exists and is not an earlier result of this type, so it is never replaced. "
                "Choose another path, or delete the file."
            )
    return path


def get_hidden_sibling(path: Path, suffix: str) -> Path:
    """Return the hidden sibling `.NAME.suffix` of `path`."""
    return path.with_name(f".{path.name}.{suffix}")


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk, to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}. Choose a writable path with enough free space."
        ) from error


@contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield a private directory in `parent`, and delete it afterwards, along with those of killed jobs."""
    from filelock import FileLock  # imports asyncio, which the command's start-up does not need

    parent.mkdir(parents=True, exist_ok=True)
    for other in list(parent.glob(f"{_SCRATCH_PREFIX}*")):
        with suppress(OSError):  # its job still holds the lock, or belongs to another user
            # A job creates `files` once it has the lock, so a recent directory without it may be starting up.
            if (other / "files").exists() or time.time() - other.stat().st_mtime > _SCRATCH_STARTUP_SECONDS:
                with FileLock(other / "lock", timeout=0):
                    pass
                shutil.rmtree(other)
    directory = Path(mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
    try:
        with FileLock(directory / "lock"):
            (directory / "files").mkdir()
            yield directory / "files"
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a scratch directory in the system's temporary directory."""
    with wrap_write_errors(Path(gettempdir())), create_scratch_directory(Path(gettempdir())) as directory:
        yield directory


def ensure_writable_directory(directory: Path) -> Path:
    """Create `directory` and test that it is writable, so that a job fails before its work starts."""
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    return directory


def _rename_exclusively(source: Path, target: Path) -> None:
    """Publish `source` as `target`, or raise `FileExistsError` if `target` exists."""
    try:
        os.link(source, target)
    except OSError:  # `target` exists, or the file system has no hard links: O_EXCL decides atomically
        target.touch(exist_ok=False)
        try:
            source.replace(target)
        except BaseException:
            target.unlink()
            raise


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path`, or to the target of that link, if the block succeeds.

    Without `overwrite`, a file that appeared at `path` in the meantime is kept, and an `InputError` is raised.
    """
    target = path.resolve()
    with wrap_write_errors(path), create_scratch_directory(target.parent) as directory:
        temporary_path = directory / path.name
        yield temporary_path
        copy_permissions(target, temporary_path)
        try:
            (Path.replace if overwrite else _rename_exclusively)(temporary_path, target)
        except FileExistsError:
            raise InputError(
                f"another job created {path} while this one was running, so this result was not saved. "
                f"Choose another path, or pass {Option('overwrite', True)}."
            ) from None


@contextmanager
def lock_path(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold an exclusive lock on `path`. If another job has it, block if `wait`, and otherwise raise."""
    from filelock import FileLock, Timeout

    lock = FileLock(get_hidden_sibling(path, "lock"), timeout=-1 if wait else 0)
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another job is writing {path}. Wait for it, or choose another path.") from None
    try:
        yield
    finally:
        lock.release()


def require_space(directory: Path, byte_count: int, purpose: str, hint: str = "Free some space.") -> None:
    """Raise an `InputError` if the disk of `directory` has fewer than `byte_count` bytes free for `purpose`."""
    existing = next(path for path in (directory.resolve(), *directory.resolve().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing).free
    if byte_count > free_bytes:
        raise InputError(
            f"{directory} has {free_bytes // 10**6:,} MB free, "
            f"and {-(-byte_count // 10**6):,} MB are needed for {purpose}. {hint}"
        )
