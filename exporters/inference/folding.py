"""Takes out of a function's source what one model never runs. The text is edited, so comments and layout stay."""

import ast
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Facts = dict[str, Any]  # by name, what variables hold
_BUILTINS = {"any": any, "len": len}


class _Edit(NamedTuple):
    first: int
    last: int
    text: str = ""  # in place of those lines


def folded(source: str, cases: Sequence[Facts]) -> str:
    """A branch is decided if its condition needs only these facts, and comes out the same in every case."""
    nodes = list(ast.walk(ast.parse(source)))
    known = [_with_locals(nodes, facts) for facts in cases]
    while True:
        lines, chosen = source.splitlines(keepends=True), list[_Edit]()
        for edit in _edits(nodes, lines, known):  # those that overlap another wait for the next round
            if all(edit.last < other.first or other.last < edit.first for other in chosen):
                chosen.append(edit)
        if not chosen:
            return re.sub(r", strict=(True|False)\)", ")", source)  # zip has that only from Python 3.10
        for edit in sorted(chosen, reverse=True):
            lines[edit.first - 1 : edit.last] = [edit.text]
        nodes = list(ast.walk(ast.parse(source := "".join(lines))))


def _edits(nodes: list[Any], lines: list[str], cases: list[Facts]) -> Iterator[_Edit]:
    """A statement that goes becomes `pass` at first, since its block may have no other."""
    read = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    for node in nodes:
        match node:
            case ast.FunctionDef(returns=ast.expr()):
                yield _without_annotations(node)
            case ast.IfExp() if (truth := _truth(node.test, cases)) is not None:
                yield _replaced(node, node.body if truth else node.orelse, lines)
            case ast.BoolOp(ast.And(), [first, second]) if _truth(first, cases):
                yield _replaced(node, second, lines)
            case ast.Call(func=ast.Name("cast"), args=[_, value]):
                yield _replaced(node, value, lines)
            case ast.If() if (truth := _truth(node.test, cases)) is not None:
                yield _decided(node, truth, lines)
            case ast.Assert():
                yield _emptied(node)
            case ast.Assign(targets=[ast.Name(name)]) if name not in read and all(name in facts for facts in cases):
                yield _emptied(node)
        if isinstance(node, ast.stmt):
            yield from _needless(getattr(node, "body", []))
            yield from _needless(getattr(node, "orelse", []))


def _needless(block: list[Any]) -> Iterator[_Edit]:
    for statement in block[:-1]:
        if isinstance(statement, ast.Return | ast.Raise):
            yield _Edit((statement.end_lineno or 0) + 1, block[-1].end_lineno)
    idle = [statement for statement in block if isinstance(statement, ast.Pass)]
    yield from (_Edit(statement.lineno, statement.lineno) for statement in idle[len(idle) == len(block) :])


def _value(expression: ast.expr, facts: Facts) -> Any:
    """Raises if the facts do not tell. The expression is from edgebake's own source."""
    return eval(compile(ast.Expression(expression), "", "eval"), {"__builtins__": _BUILTINS, **facts})


def _truth(test: ast.expr, cases: list[Facts]) -> bool | None:
    try:
        truths = {bool(_value(test, facts)) for facts in cases}
    except (NameError, AttributeError, LookupError, TypeError):
        return None
    return truths.pop() if len(truths) == 1 else None


def _with_locals(nodes: list[ast.AST], facts: Facts) -> Facts:
    """A variable that is set once, to a truth that follows from the facts, is a fact too."""
    sets = Counter(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    known = dict(facts)
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], ast.Compare() | ast.BoolOp() as value) if sets[name] == 1:
                if name not in facts and (truth := _truth(value, [known])) is not None:
                    known[name] = truth
    return known


def _decided(node: Any, truth: bool, lines: list[str]) -> _Edit:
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
    return _Edit(node.lineno, node.end_lineno, kept) if kept or is_elif else _emptied(node)


def _emptied(node: Any) -> _Edit:
    return _Edit(node.lineno, node.end_lineno, f"{' ' * node.col_offset}pass\n")


def _without_annotations(function: Any) -> _Edit:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    header = f"{' ' * function.col_offset}def {function.name}({ast.unparse(function.args)}):\n"
    return _Edit(function.lineno, function.returns.end_lineno, header)


def _replaced(node: Any, part: ast.expr, lines: list[str]) -> _Edit:
    before, after = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
    return _Edit(node.lineno, node.end_lineno, f"{before}{ast.get_source_segment(''.join(lines), part)}{after}")
