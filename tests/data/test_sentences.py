import pytest

from edgebake.data.discovery import discover
from edgebake.data.labels import read_truth
from edgebake.data.sentences import read_sentences
from edgebake.records.errors import InputError
from tests.data.files import put

TEXTS = [("#1, they said",), ('"Good" it is not',), ("Déjà vu",)]
LINES = '#1, they said\n"Good" it is not\nDéjà vu\n'
SHEET = 'id,Text,Label\n1,"#1, they said",good\n2,"""Good"" it is not",BAD\n3,Déjà vu,1\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", LINES),
        ("a.txt", "\ufeff\n " + LINES.replace("\n", " \r\n\r\n").rstrip()),
        ("a.txt", LINES.replace("\n", "\r").encode("utf-16")),
        ("a.csv", SHEET),
        ("a.csv", "sep=;\nReviews;;\n" + SHEET.replace(",", ";").replace("; they", ", they") + ";;\nid;Text;Label"),
        ("a.csv", 'text\n"#1, they said"\n"""Good"" it is not"\nDéjà vu'),
        ("a.tsv", "sentence\tlabel\n" + LINES.replace("\n", "\t1\n")),
        ("a.txt", 'sentence\tlabel\n#1, they said\t1\n"""Good"" it is not"\t0\nDéjà vu\t1'),
        ("a.jsonl", '{"text": "#1, they said"}\n\n{"text": "\\"Good\\" it is not"}\n{"Text": "D\\u00e9jà vu"}'),
    ],
)
def test_every_way_to_save_the_same_texts(name, content, tmp_path):
    path = put(tmp_path, {name: content}) / name

    assert [sentence.texts for sentence in read_sentences(path)] == TEXTS
    assert discover(path, split="val").kind == "text"


def test_a_pair_may_span_lines(tmp_path):
    put(tmp_path, {"a.csv": 'premise,hypothesis\n"one\ntwo",three\nfour,five'})

    assert read_sentences(tmp_path / "a.csv") == [(2, ("one\ntwo", "three"), None), (4, ("four", "five"), None)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "good\t1\nbad\t0", "has tabs in most lines"),
        ("a.csv", "review,stars\ngood,5", "no heading that names its texts"),
        ("a.csv", "text,label\nlong, but good,1", "line 2: it has 3 cells"),
        ("a.csv", 'text\n"never closed\ngood', "line 2: unexpected end"),
        ("a.csv", "text,text\na,b", "several columns"),
        ("a.jsonl", '{"text": "a"}\n["b"]', "line 2: not a JSON object"),
        ("a.jsonl", '{"body": "a"}', "line 1: there is no text"),
        ("a.txt", "Déjà vu".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_what_could_be_misread_is_refused(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_sentences(put(tmp_path, {name: content}) / name)


def truth(path, labels=None, task="classify", rows=(0, 1, 2)):
    found = discover(path, split="val", labels=labels)
    known = {"class_names": ["bad", "good"], "class_count": 2, "sample_count": 3}
    return list(
        read_truth(found.label_format, found.label_files, task=task, names=list(map(str, rows)), rows=rows, **known)
    )


def test_labels_from_a_column_or_from_a_file_of_lines(tmp_path):
    put(tmp_path, {"a.csv": SHEET, "a.txt": LINES, "y.txt": "1\r\nbad\r\n\r\n1.0", "scores.txt": "0.5\n-2\n3"})

    assert truth(tmp_path / "a.csv") == truth(tmp_path / "a.txt", tmp_path / "y.txt") == [1, 0, 1]
    assert truth(tmp_path / "a.csv", task="embed") == [0, 1, 2]
    assert truth(tmp_path / "a.txt", tmp_path / "scores.txt", "regress", [1])[0]["output_0"] == [-2]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("bad\ngood", "2 labels for 3 texts"),
        ("0\n1\n2", "line 3: there is a label 2, but the model has only 2"),
        ("0\ngod\n1", "no class 'god'"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, message, tmp_path):
    put(tmp_path, {"a.txt": LINES, "y.txt": labels})

    with pytest.raises(InputError, match=message):
        truth(tmp_path / "a.txt", tmp_path / "y.txt")


def test_a_list_of_files_is_not_text_and_a_class_list_is_no_sample(tmp_path):
    put(tmp_path, {"a.wav": "", "sounds.txt": "# mine\na.wav", "notes.txt": "see a.wav\nor\nnot"})
    put(tmp_path, dict.fromkeys(["set/bad/1.txt", "set/good/1.txt", "set/classes.txt"], "bad\ngood"))
    folders = discover(tmp_path / "set", split="val", labels=tmp_path / "set/classes.txt")

    assert [discover(tmp_path / name, split="val").kind for name in ("sounds.txt", "notes.txt")] == ["audio", "text"]
    assert (folders.names, folders.label_format) == (["bad/1.txt", "good/1.txt"], "class_folders")
