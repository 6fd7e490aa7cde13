"""Importing a package that only an extra installs."""

from importlib import import_module
from typing import Any

from rs_lightning.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise InputError(
            f'This needs {module}, which is not installed. From a clone of rs_lightning, run: pip install ".[{extra}]"'
        ) from None
