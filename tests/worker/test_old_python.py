import ast

import pytest
from support import ROOT

SOURCES = [*(ROOT / "hpcflow" / "worker").rglob("*.py"), *(ROOT / "examples").glob("*.py")]


@pytest.mark.parametrize("path", sorted(SOURCES), ids=lambda path: str(path.relative_to(ROOT)))
def test_it_keeps_to_the_syntax_of_python_3_6(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 6))
    # Python 3.6 evaluates annotations, and cannot subscript its built-in types.
    subscripted = {
        node.value.id for node in ast.walk(tree) if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name)
    }
    assert not subscripted & {"list", "dict", "set", "tuple", "type"}
