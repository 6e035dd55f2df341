import csv
import io
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from edgebake.evaluation.comparison import measure_rows
from edgebake.evaluation.sample_scores import Score
from edgebake.evaluation.ties import Estimate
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


def scored(name, right, size, agreeing=range(400), original="model"):
    """A row of a classifier that has these of 400 samples right, and agrees with its original on those."""
    result, drawn = replace(row(name, len(right) / 400, size, 10), agreement=len(agreeing) / 400, original=original), {}
    for metric, hits in (("top1", right), ("agreement_top1", agreeing)):
        value = measure_rows(metric, [(str(n), Score(1), Score(float(n in hits))) for n in range(400)], drawn).value
        result.estimates[metric] = Estimate(value, drawn[metric])
    return result


def ranked(*rows):
    comparison = Comparison(list(rows), "host")
    winner, _ = comparison.choose(comparison.rows)
    return winner.label, [r.label for r in rows if r.is_tied], [r.label for r in rows if r.pareto]


def test_a_lead_within_chance_is_a_tie_that_the_smaller_file_wins():
    lucky, small = scored("lucky", range(20, 331), 2000), scored("small", range(300), 1000)  # 31 gained and 20 lost
    assert ranked(lucky, small) == ("small", ["lucky"], ["small"])


def test_the_same_lead_counts_if_no_sample_goes_the_other_way():
    better, small = scored("better", range(311), 2000), scored("small", range(300), 1000)
    assert ranked(better, small) == ("better", [], ["better", "small"])


@pytest.mark.parametrize(("original", "winner"), [("model", "faithful"), ("another checkpoint", "lucky")])
def test_agreement_settles_a_tie_among_the_files_of_one_model(original, winner):
    lucky = scored("lucky", range(20, 331), 1000, range(340), original)
    assert ranked(lucky, scored("faithful", range(300), 1000))[0] == winner


def test_ties_do_not_add_up_to_a_real_loss():
    rows = [scored(name, range(300 - 5 * step), 3000 - 1000 * step) for step, name in enumerate("abc")]
    assert ranked(*rows) == ("b", ["a"], ["a", "b", "c"])


def test_agreement_and_the_arena_stand_beside_the_labelled_metric():
    first = replace(scored("a", range(300), 1000, range(380)), arena_bytes=24_000, sqnr_db=21.04)
    comparison = Comparison([first, replace(first, values={"name": "b"}, arena_bytes=30_000)], "host")

    shown = dict(zip(*comparison.cells()[:2], strict=True))

    assert [shown[name] for name in ("top1", "agreement", "SQNR", "arena")] == ["75.0%", "95.0%", "21.0 dB", "24.0 kB"]
    assert [r.pareto for r in comparison.rows] == [True, False]
