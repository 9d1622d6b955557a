"""Read the files that a command is given."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from gadserve.commands.yaml_core import load_all

_YAML_SUFFIXES = (".yaml", ".yml")
DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", *_YAML_SUFFIXES)
_NOT_BLANK = re.compile(r"\S")


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def read_json(path: Path) -> Any:
    """Return the one value of a file of JSON or YAML."""
    first, *others = read_values(path)
    if others:
        raise ValueError(f"{path} holds {len(others) + 1} values. Keep one.")
    return first


def read_values(path: Path) -> list[Any]:
    """Return the values of a file of JSON, JSON Lines or YAML. There is at least one."""
    text = read_text(path)
    is_yaml = path.suffix.lower() in _YAML_SUFFIXES
    try:
        values = _yaml_values(text) if is_yaml else _json_values(text)
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as fault:
        if is_yaml:
            raise ValueError(f"{path} is not YAML that JSON can hold: {fault}.") from None
        raise ValueError(f"{path} is not JSON: {fault}. For YAML, name it .yaml.") from None
    if not values:
        raise ValueError(f"{path} is empty.")
    return values


def _yaml_values(text: str) -> list[Any]:
    return [json.loads(json.dumps(each)) for each in load_all(text)]


def _json_values(text: str) -> list[Any]:
    values, decoder, end = [], json.JSONDecoder(), 0
    while more := _NOT_BLANK.search(text, end):
        value, end = decoder.raw_decode(text, more.start())
        values.append(value)
    return values
