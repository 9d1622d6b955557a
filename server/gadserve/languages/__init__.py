"""Languages as constraints: a grammar for the mask, and the real parser for the rest.

Each language is a folder here that calls `register` as it is imported.
"""

import pkgutil
from importlib import import_module

from gadserve.languages.base import Fault, Language
from gadserve.languages.registry import LanguageSpec, resolve

__all__ = ["Fault", "Language", "LanguageSpec", "resolve"]

for _folder in pkgutil.iter_modules(__path__, prefix=f"{__name__}."):
    if _folder.ispkg:
        import_module(_folder.name)
