"""Takes out of a function's source what one model never runs. The text is edited, so comments and layout stay."""

import ast
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

Facts = dict[str, Any]  # by name, what variables hold
_BUILTINS = {"any": any, "len": len}


def folded(source: str, cases: Sequence[Facts]) -> str:
    """A branch is decided if its condition needs only these facts, and comes out the same in every case."""
    while True:
        tree, lines = ast.parse(source), source.splitlines(keepends=True)
        if (edited := next(_edits(tree, lines, [_with_locals(tree, facts) for facts in cases]), None)) is None:
            return re.sub(r", strict=(True|False)\)", ")", source)  # zip has that only from Python 3.10
        source = edited


def _edits(tree: ast.Module, lines: list[str], cases: list[Facts]) -> Iterator[str]:
    """The source after each edit that can be made to it."""
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(returns=ast.expr()):
                yield _without_annotations(node, lines)
            case ast.IfExp() if (truth := _truth(node.test, cases)) is not None:
                yield _replaced(node, node.body if truth else node.orelse, lines)
            case ast.BoolOp(ast.And(), [first, second]) if _truth(first, cases):
                yield _replaced(node, second, lines)
            case ast.Call(func=ast.Name("cast"), args=[_, value]):
                yield _replaced(node, value, lines)
            case ast.If() if (truth := _truth(node.test, cases)) is not None:
                yield _decided(node, truth, lines)
            case ast.Assert():
                yield _spliced(lines, node.lineno, node.end_lineno)
            case ast.Assign(targets=[ast.Name(name)]) if node not in tree.body and name not in read:
                if all(name in facts for facts in cases):
                    yield _spliced(lines, node.lineno, node.end_lineno)
        body = getattr(node, "body", None)
        for statement in body[:-1] if isinstance(body, list) else ():
            if isinstance(statement, ast.Return | ast.Raise) and statement.end_lineno and body:
                yield _spliced(lines, statement.end_lineno + 1, body[-1].end_lineno)


def _value(expression: ast.expr, facts: Facts) -> Any:
    """Raises if the facts do not tell. The expression is from edgebake's own source."""
    return eval(compile(ast.Expression(expression), "", "eval"), {"__builtins__": _BUILTINS, **facts})


def _truth(test: ast.expr, cases: list[Facts]) -> bool | None:
    try:
        truths = {bool(_value(test, facts)) for facts in cases}
    except (NameError, AttributeError, LookupError, TypeError):
        return None
    return truths.pop() if len(truths) == 1 else None


def _with_locals(tree: ast.Module, facts: Facts) -> Facts:
    """A variable that is set once, to a truth that follows from the facts, is a fact too."""
    sets = Counter(n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    known = dict(facts)
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], ast.Compare() | ast.BoolOp() as value) if sets[name] == 1:
                if name not in facts and (truth := _truth(value, [known])) is not None:
                    known[name] = truth
    return known


def _decided(node: ast.If, truth: bool, lines: list[str]) -> str:
    indent, is_elif = " " * node.col_offset, lines[node.lineno - 1].lstrip().startswith("elif")
    start, end = node.body[0].lineno - 1, node.body[-1].end_lineno
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    taken = lines[start:end] if truth else lines[end : node.end_lineno]
    if is_elif:
        kept = "".join([f"{indent}else:\n"] * truth + taken)
    elif not truth and taken and taken[0].lstrip().startswith("elif"):
        kept = "".join(taken).replace("elif", "if", 1)
    else:
        kept = textwrap.indent(textwrap.dedent("".join(taken if truth else taken[1:])), indent)
    is_alone = not is_elif and _is_alone(node, lines)
    return _spliced(lines, node.lineno, node.end_lineno, kept or f"{indent}pass\n" * is_alone)


def _is_alone(node: ast.stmt, lines: list[str]) -> bool:
    """Whether its block would be empty without it."""
    before, after = lines[node.lineno - 2], "".join(lines[node.end_lineno :]).lstrip("\n")
    return (
        not before.startswith(indent := " " * node.col_offset) and before.strip() != "" and not after.startswith(indent)
    )


def _without_annotations(function: ast.FunctionDef, lines: list[str]) -> str:
    assert function.returns
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    header = f"{' ' * function.col_offset}def {function.name}({ast.unparse(function.args)}):\n"
    return _spliced(lines, function.lineno, function.returns.end_lineno, header)


def _replaced(node: ast.expr, part: ast.expr, lines: list[str]) -> str:
    assert node.end_lineno
    before, after = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
    return _spliced(
        lines, node.lineno, node.end_lineno, f"{before}{ast.get_source_segment(''.join(lines), part)}{after}"
    )


def _spliced(lines: list[str], first: int, last: int | None, text: str = "") -> str:
    return "".join([*lines[: first - 1], text, *lines[last:]])
