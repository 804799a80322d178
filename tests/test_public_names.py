"""Everything in `w4s.*` loads lazily, has a docstring, and has a type that editors can see."""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import world4scorer as w4s


def definition(value):
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, world4scorer; print(sorted({'numpy', 'numba', 'torch'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("name", w4s.__all__)
def test_a_public_name_has_a_docstring(name):
    # The source is read, because named tuples and dataclasses make up a __doc__.
    assert ast.get_docstring(definition(getattr(w4s, name)))


def test_the_planners_methods_have_docstrings():
    methods = [node for node in definition(w4s.Planner).body if isinstance(node, ast.FunctionDef)]
    assert [method.name for method in methods if not ast.get_docstring(method) and method.name != "__init__"] == []


def test_editors_import_what_the_package_loads():
    branch = next(node for node in ast.parse(inspect.getsource(w4s)).body if isinstance(node, ast.If))
    assert ast.unparse(branch.test) == "TYPE_CHECKING"
    imported = {alias.name: statement.module for statement in branch.body for alias in statement.names}
    assert imported == {name: getattr(w4s, name).__module__ for name in w4s.__all__}
    assert sorted(w4s._HOMES) == sorted(dir(w4s))


def test_mypy_knows_each_type_and_refuses_other_names(tmp_path):
    pytest.importorskip("mypy")
    lines = ["import world4scorer as w4s", *(f"reveal_type(w4s.{name})" for name in w4s.__all__), "w4s.scorer"]
    (tmp_path / "program.py").write_text("\n".join(lines))
    # Without the installed libraries mypy takes seconds. Their types are then unknown, but ours are not.
    config = f"[mypy]\nmypy_path = {Path(w4s.__file__).parents[1]}\nfollow_imports = silent\nno_site_packages = True"
    (tmp_path / "mypy.ini").write_text(config)
    command = [sys.executable, "-m", "mypy", "--ignore-missing-imports", "program.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    types = dict(zip(w4s.__all__, re.findall(r'Revealed type is "(.*)"', printed)))
    assert [name for name in w4s.__all__ if not types[name].startswith(("def (", "Overload("))] == []
    assert "world4scorer.pdm.outcomes.Outcomes" in types["score"]
    assert 'has no attribute "scorer"' in printed
