import pytest

from edgebake.data.text import normalize_name, read_class_list, read_json, read_text, read_yaml
from edgebake.records.errors import InputError
from tests.data.files import coco, put


@pytest.mark.parametrize(
    "encoding", [f"utf-{form}" for form in (8, "8-sig", 16, "16-le", "16-be", 32, "32-le", "32-be")]
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "\r\nno \r\n\r\n\tcafe\u0301 noir\t\r\n007"),
        ("c.txt", "0  no\r2\t007\r1: café noir\r"),
        ("c.yaml", "names: [no, café noir, 007]\t\r\n"),
        ("c.yaml", "names:\u00a0[no, café noir, 007]"),
        ("c.YML", "2: 007\n0: no\n1: café noir\n"),
        ("c.json", '{"id2label": {"1": "café noir", "0": "no", "2": "007"}}'),
        ("c.json", '{"café noir": 1, "no": 0, "007": 2}'),
    ],
)
def test_class_lists_in_any_form_and_encoding(name, text, encoding, tmp_path):
    assert read_class_list(put(tmp_path, {name: text.encode(encoding)}) / name) == ["no", "café noir", "007"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text", ["", "0", "µ", "猫\n", "żółw\n", "0 고양이\n", "BM\nx", "+AGE-", "# coding: latin-1\né"]
)
def test_short_text_is_not_mistaken_for_another_encoding(text, encoding, tmp_path):
    assert read_text(put(tmp_path, {"a": text.encode(encoding)}) / "a") == text


def test_gaps_keep_their_index_and_numbers_in_names_are_not_indices(tmp_path):
    put(tmp_path, {"gaps.txt": "0 cat\n2 dog", "signs.txt": "20 km/h\n30 km/h"})
    assert read_class_list(tmp_path / "gaps.txt") == ["cat", "1", "dog"]
    assert read_class_list(tmp_path / "signs.txt") == ["20 km/h", "30 km/h"]


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_text, "ok\ncafé".encode("cp1252"), "line 2: not valid UTF-8"),
        (read_text, b"\xef\xbb\xbfok\n\xe9\n", "line 2: not valid UTF-8 text"),
        (read_text, b"PK\3\4\0\0", "binary"),
        (read_yaml, "a:\n\tb: 1", "line 2.*spaces, not tabs"),
        (read_yaml, "a: 1\na: 2", "line 2: 'a' is set twice"),
        (read_yaml, "a: !!python/name:int", "not valid YAML"),
        (read_yaml, "a: &a [*a]", "refers to itself"),
        (read_yaml, ALIAS_BOMB, "expands to more than"),
        (read_json, '{"a": 1,\n}', "line \\d, column"),
        (read_json, "[" * 5000, "nested too deeply"),
        (read_class_list, "\n\n", "names no classes"),
        (read_class_list, "0 a\n999999999999 b", "the limit is"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_bad_text_names_the_file_and_cause(reader, content, message, tmp_path):
    with pytest.raises(InputError, match=f"given.*{message}"):
        reader(put(tmp_path, {"given": content}) / "given")


def test_a_file_name_reads_the_same_in_an_ascii_locale():
    assert normalize_name("café".encode().decode("ascii", "surrogateescape")) == "café"


def test_size_limit(tmp_path):
    with pytest.raises(InputError, match="above the limit of 3"):
        read_text(put(tmp_path, {"a": "1234"}) / "a", max_bytes=3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "# my classes\n#\n# in order\nred\n# cold ones\nsea green\nblue"),
        ("c.txt", "Classes:\nred\nsea green\nblue"),
        ("c.txt", "class_name\nred\nsea green\nblue"),
        ("c.txt", "My colours\n0 red\n1 sea green\n2 blue"),
        ("c.txt", "id\tname\n2\tblue\n0\tred\n1\tsea green"),
        ("c.csv", 'label\nred\n"sea green"\nblue'),
        ("c.csv", 'index,mid,display_name\n0,/m/1,red\n1,/m/2,"sea green"\n2,/m/3,blue'),
        ("c.csv", "class;label\nblue;2\nred;0\nsea green;1"),
        ("c.csv", ",name\n0,red\n1,sea green\n2,blue"),
        ("c.csv", "id,name,count\n0,red,9\n1,sea green,4\n2,blue,0"),
        ("c.csv", "id,name,\n0,red,\n,,\n1,sea green,\n2,blue,\n,,\n,,"),
        ("c.csv", "sep=;\nid;name\n2;blue\n0;red\n1;sea green"),
        ("c.csv", "Classes,\n,\nid,name\n2.0,blue\n0.0,red\n1.0,sea green"),
        ("c.csv", ",,\n,name,colour\n,red,#f00\n,sea green,#008000\n,blue,#00f"),
        ("c.csv", "name,\nred,\nsea green,\nblue,\n,"),
        ("c.csv", "Nr;Farbe\n2;blue\n0;red\n1;sea green"),
        ("c.csv", 'id,name\n0,red\n1,"sea\ngreen"\n2,blue'),
        ("c.txt", "red\nsea\u00a0green\nblue"),
        ("c.csv", "blue,2\nred,0\nsea green,1"),
        ("c.txt", "blue\t2\nred\t0\nsea green\t1"),
        ("c.txt", "blue 2\nred 0\nsea green 1"),
        ("c.txt", "id,name\n0,red\n1,sea green\n2,blue\n,"),
        ("c.json", coco(names=["red", "sea green", "blue"])),
    ],
)
def test_comments_and_titles_do_not_shift_classes(name, text, tmp_path):
    assert read_class_list(put(tmp_path, {name: text}) / name) == ["red", "sea green", "blue"]


@pytest.mark.parametrize(
    "names",
    [
        *(["#", "$", "a"], ["#1", "#2"], ["#cats", "#dogs"], ["tench, Tinca", "cock, male"], [",", '"', ";", "0", "1"]),
        *(["0 degrees", "90 degrees"], ["1 cent", "2 cent"], ["stage 1", "stage 0"], ["1", "0"]),
        ['"', *(f"word{number}" for number in range(20_000))],
    ],
)
def test_names_that_only_look_like_comments_or_tables_stay(names, tmp_path):
    assert read_class_list(put(tmp_path, {"c.txt": "\n".join(names)}) / "c.txt") == names


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.txt", "name\ndate", "title or the first class"),
        ("c.csv", "id\n1\n0", "title or"),
        ("c.csv", "Classes,v2\nname,colour\ncat,red", "title or"),
        ("c.txt", "#colours\nred", "title or"),
        ("c.csv", "My pets\nname\ncat\ndog", "title or"),
        ("c.txt", "id,name\n1,a\n2,b", "from 0"),
        ("c.txt", "1 cat\n2 dog", "from 0"),
        ("c.txt", "0 cat\ndog\n2 cow\n3 hen", "some of its lines"),
        ("c.txt", "0 legs\n1 leg\n2 legs", "indices or parts of the names"),
        ("c.csv", "name,output\na,1\nb,0", "the column 'output'"),
        ("c.csv", "id,name,train_id\n0,a,255\n1,b,0\n2,c,1", "the column 'train_id'"),
        ("c.csv", "id,index,name\n0,1,a\n1,0,b", "several columns of numbers"),
        ("c.csv", "id,name\n0,a\n,b\n1,c", "each class once"),
        ("c.csv", "id,name\n0,a\n1,b\nTotal,2", "each class once"),
        ("c.csv", "id,name\n0,tench, Tinca\n1,b", "more cells than titles"),
        ("c.csv", "id,name,group\n0,,pets\n1,,farm", "not a name"),
        ("c.csv", "id,group\n0,pets\n1,pets", "none has the title"),
        ("c.csv", "cat,dog,cow", "none has the title"),
        ("c.yaml", "nc: 2\nnames: [cat; dog]", "`nc: 2`, but 1 names"),
    ],
)
def test_an_ambiguous_class_list_is_refused(name, text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_class_list(put(tmp_path, {name: text}) / name)
