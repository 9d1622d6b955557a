"""The shape of the source: what may import what."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from tests.support.paths import ROOT

SOURCE = ROOT / "server"


def imports():
    """Yield each module's name with that of something that it imports, both as tuples."""
    for path in SOURCE.rglob("*.py"):
        module = path.relative_to(SOURCE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((module, tuple(each.name.split("."))) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import."
                yield from ((module, (*node.module.split("."), each.name)) for each in node.names)


def test_no_package_or_module_is_in_a_cycle_with_its_siblings():
    needs = defaultdict(set)
    for module, imported in imports():
        parted = (
            i for i, pair in enumerate(zip(module, imported, strict=False)) if len({*pair}) > 1
        )
        if depth := next(parted, 0):
            needs[module[: depth + 1]].add(imported[: depth + 1])
    assert ("gadserve", "search") in needs["gadserve", "answer"]
    TopologicalSorter(needs).prepare()  # Raises, and names the cycle.


def test_one_package_imports_vllm():
    assert {module[1] for module, imported in imports() if imported[0] == "vllm"} == {"integration"}


def test_the_search_and_its_rollouts_know_no_http_error():
    below_http = ("search", "rollout", "segmentation", "sampler")
    users = {module[1] for module, imported in imports() if imported[:2] == ("gadserve", "errors")}
    assert "answer" in users and users.isdisjoint(below_http)
