"""Where the workflow is installed, and starting a project that uses it."""

import shutil
from pathlib import Path

from warploci.errors import InputError, some
from warploci.formats.output import StrPath

_SNAKEFILE = '''"""Runs the installed warploci workflow on config/config.yaml."""

import warploci


include: warploci.snakefile()


rule project:
    input:
        rules.all.input,
    default_target: True
'''


def _bundle() -> Path:
    """A wheel carries the workflow inside the package. In a checkout it lies beside it."""
    package = Path(__file__).resolve().parent
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parent.parent


def snakefile() -> str:
    """The workflow's Snakefile, for `include:` or `module`."""
    return str(_bundle() / "workflow" / "Snakefile")


def start_project(folder: StrPath) -> None:
    """Write a Snakefile, the config, the cluster profile and the example. Nothing is overwritten."""
    folder = Path(folder)
    found = (
        path for name in ("config", "cluster", "resources") for path in sorted((_bundle() / name).rglob("*"))
    )
    sources = {folder / path.relative_to(_bundle()): path for path in found if path.is_file()}
    taken = [path for path in (folder / "Snakefile", *sources) if path.exists() or path.is_symlink()]
    if taken:
        raise InputError(folder, f"already holds {some(taken, 3)}", "Name a new or empty folder.")
    try:
        for target, source in sources.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        (folder / "Snakefile").write_text(_SNAKEFILE, encoding="utf-8")
    except OSError as error:
        raise InputError(folder, f"cannot be written ({error.strerror})", "Name another folder.") from None
