"""No module imports itself by way of others, even inside a function or only for type checking."""

import graphlib

import grimp


def test_there_is_no_import_circle():
    graph = grimp.build_graph("bisectperf", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "bisectperf.api" in graphlib.TopologicalSorter(imports).static_order()  # its error names a circle
