"""Records which of Paddle's names the snippets that `parity` compares really reach when they run."""

import ast
import importlib
import re

from oarlock import paddle
from tests import parity


def compared_snippets():
    """Those of every table, less the ones that only compare an error."""
    files = sorted((parity.ROOT / "tests").glob("test_*.py"))
    modules = [importlib.import_module(f"tests.{x.stem}") for x in files if "test_of(" in x.read_text()]
    tables = [getattr(test, "snippets", ()) for module in modules for test in vars(module).values()]
    return [snippet for table in tables for snippet in table if "raises" not in parity.options_of(snippet)]


class _Lookups(ast.NodeTransformer):
    """Spells `a.b` as `getattr(a, "b")`."""

    def visit_Attribute(self, node):
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        return ast.Call(ast.Name("getattr", ast.Load()), [node.value, ast.Constant(node.attr)], [])


def reached(snippet):
    """The names that it looks up, as it spells them. What those use in turn does not count."""
    paths = {
        id(paddle): "paddle",
        id(paddle.nn): "paddle.nn",
        id(paddle.nn.functional): "paddle.nn.functional",
    }
    names, alive = set(), []

    def recorded(owner, attribute, *default):
        found = getattr(owner, attribute, *default)
        if id(owner) in paths:
            names.update([paths[id(owner)], path := f"{paths[id(owner)]}.{attribute}"])
            paths[id(found)] = path
            alive.append(found)
        return found

    inputs = parity.Inputs(paddle, False, "nograd" not in parity.options_of(snippet))
    tree = ast.fix_missing_locations(_Lookups().visit(ast.parse(snippet)))
    paddle.seed(0)
    exec(compile(tree, "<snippet>", "exec"), {**parity.namespace(inputs), "getattr": recorded})
    return names


def uncompared(names):
    """The names that no snippet reaches. For each, only the snippets that hold its last word are run."""
    waiting, left = {x: set(re.findall(r"\w+", x)) for x in sorted(compared_snippets(), key=len)}, set(names)
    for name in names:
        *_, parent, last = name.replace("nn.functional.", "F.").split(".")
        for snippet in [text for text, words in waiting.items() if {parent, last} <= words]:
            if name in left:
                del waiting[snippet]
                left -= reached(snippet)
    return [name for name in names if name in left]
