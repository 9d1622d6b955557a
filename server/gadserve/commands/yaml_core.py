"""Read YAML as version 1.2 does. To PyYAML alone, `enum: [yes, no]` lists two booleans."""

import re
from typing import Any, ClassVar

import yaml

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",  # With a leading zero it stays text, as a code was meant to.
    "float": r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {
        None: [(_TAG + name, re.compile(f"({form})$")) for name, form in _SCALARS.items()]
    }


def load_all(text: str) -> list[Any]:
    """Return the documents that are not empty."""
    return [each for each in yaml.load_all(text, _Loader) if each is not None]
