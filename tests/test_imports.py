"""How the modules of the package use each other."""

import graphlib
import re
from collections import Counter
from pathlib import Path

import grimp

import bisectperf


def test_there_is_no_import_circle():
    """Not even inside a function, or only for type checking."""
    graph = grimp.build_graph("bisectperf", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "bisectperf.api" in graphlib.TopologicalSorter(imports).static_order()  # its error names a circle


def test_every_function_has_a_caller_in_the_package():
    """A check that has lost its caller still passes its own test, and protects nobody."""
    files = [path for path in Path(bisectperf.__file__).parent.rglob("*.*") if path.suffix != ".pyc"]
    texts = {path: path.read_text() for path in files}
    uses = Counter(re.findall(r"\w+", "\n".join(texts.values())))
    code = "\n".join(text for path, text in texts.items() if path.suffix == ".py")
    assert {name for name in re.findall(r"\n\n *def (?!__)(\w+)", code) if uses[name] == 1} == set()
