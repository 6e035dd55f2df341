import csv
import io
from dataclasses import replace

from markdown_it import MarkdownIt

from edgebake.workflows.report.rows import Comparison, Row
from edgebake.workflows.sweeps.tables import to_csv, to_markdown


def row(name, value, size, latency, status="passed", metric="top1"):
    return Row({"name": name}, status, "onnx", metric=metric, value=value, size=size, latency_ms=latency)


def test_the_front_holds_what_no_sound_build_beats():
    rows = [
        row("accurate", 0.9, 2000, 10),
        row("small", 0.7, 1000, 10),
        row("fast", 0.7, 2000, 5),
        row("faster only by noise", 0.8, 1995, 9.8),
        row("worse in all", 0.6, 3000, 20),
        row("failed", 1.0, 10, 1, "failed"),
        row("another task", 0.1, 9000, 90, metric="box_ap"),
    ]

    front = [r.label for r in Comparison(rows, "host").rows if r.pareto]

    assert front == ["accurate", "small", "fast", "another task"]


def test_latencies_within_their_noise_are_equal():
    accurate = replace(row("accurate", 0.9, 1000, 15), latency_range_ms=[12, 18], workload="a")

    def joins_the_front(spread, workload):
        fast = replace(row("fast", 0.8, 1000, 10), latency_range_ms=spread, workload=workload)
        return Comparison([accurate, fast], "host").rows[1].pareto

    assert joins_the_front([9, 11], "b")
    assert not joins_the_front([9, 13], "b")
    assert not joins_the_front([9, 11], "a")


def test_users_text_stays_text_in_markdown():
    names = ["a|b", "<img src=x onerror=y>", "[x](http://a.b) *b* _c_ `d` ~~e~~ &amp;", "back\\|slash", "snake_case"]
    text = to_markdown(Comparison([row(name, 0.5, 1, 1) for name in names], "host")).decode()

    cells = [token.children for token in MarkdownIt("js-default", {"html": True}).parse(text) if token.type == "inline"]

    assert {child.type for cell in cells for child in cell} == {"text"}
    assert set(names) <= {"".join(child.content for child in cell) for cell in cells}


def test_users_text_stays_text_in_csv():
    names = ["=1+1", "@SUM(A1)", " -2+3", 'a,"b"\nc', "-0.5", "模型"]
    text = to_csv(Comparison([row(name, -3.0, 1, 1) for name in names], "host")).decode()

    read = list(csv.DictReader(io.StringIO(text, newline="")))

    assert [line["name"] for line in read] == ["'=1+1", "'@SUM(A1)", "' -2+3", *names[3:]]
    assert read[0]["value"] == "-3.0"
