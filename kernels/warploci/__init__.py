"""From reads to variants, variance components, loci, interactions and trees, on SIMD and GPUs."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that a job imports only the stage that it runs.
_HOMES = {
    "InputError": "errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'warploci' has no attribute {name!r}")
    return getattr(import_module(f"warploci.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
