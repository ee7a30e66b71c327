import gzip
from datetime import datetime
from unittest import mock

import pytest

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.formats import jsonl

FORMATS = ["csv", "tsv", "aligned", "jsonl", "arff", "parquet"]


@pytest.mark.parametrize("kind", FORMATS + [f"{kind}.gz" for kind in FORMATS])
def test_every_format_gives_the_records(tables, small_blocks, kind):
    records = tables.records(150)
    expected = []
    for record in records:
        features = {name: record[name] for name in ("size", "count") if record[name] is not None}
        category = {f"colour={record['colour']}": 1} if record["colour"] else {}
        expected.append((features | category, record["kind"]))
    assert tables.read(tables.save(records, kind)) == expected


def test_one_setting_reads_both_layouts_of_higgs(tables):
    rows = [(1, 0.5, -2, 9), (0, 0.25, 3, 9)]
    published = "".join(",".join(f"{value:.18e}" for value in row) + "\n" for row in rows)
    keys = {"headerless_target": 1, "features": 2}
    assert tables.read(gzip.compress(published.encode()), **keys) == [
        ({"2": 0.5, "3": -2}, "1"),
        ({"2": 0.25, "3": 3}, "0"),
    ]
    assert tables.read("a,b,c,y\n0.5,-2,9,1\n", **keys) == [({"a": 0.5, "b": -2}, "1")]


def test_libsvm_stays_sparse(tables):
    stream = tables.open("# about\n+1 3:0.5 9000:2 # note\n\n-1 qid:4 1:1e1\n1\n7:1\n")
    assert stream.absent_is_zero
    assert tables.named(stream) == [
        ({"3": 0.5, "9000": 2}, "1"),
        ({"1": 10}, "-1"),
        ({}, "1"),
        ({"7": 1}, None),
    ]
    assert tables.read("1 1:1 2:2 3:3\n", features=2, ignore=1) == [({"2": 2}, "1")]
    assert tables.read("1 0:1 1:2 2:3\n", features=2) == [({"0": 1, "1": 2}, "1")]


def test_json_keys_may_nest_and_arrive_late(tables, small_blocks):
    content = '{"x": {"a": 1, "b": [2]}, "y": true}\n' * 50 + '{"new": "red", "y": false}\n'
    rows = tables.read(content)
    assert rows[0] == ({"x.a": 1, "x.b.0": 2}, "true")
    assert rows[-1] == ({"new=red": 1}, "false")


@pytest.mark.parametrize("first", ["# exported", "// exported", "```json"])
def test_json_lines_below_a_comment_are_not_taken_for_csv(tables, first):
    content = first + '\n{"a": 1, "y": "up"}\n{"a": 2, "y": "down"}\n'
    with pytest.raises(InputError, match="line 1: is not one JSON object"):
        tables.read(content)
    assert tables.read(content, bad_rows="skip") == [({"a": 1}, "up"), ({"a": 2}, "down")]


def test_the_default_json_label_ends_the_first_record(tables):
    assert tables.read('{}\n{"a": 2, "y": 1}\n{"b": 3}\n') == [({"a": 2}, "1"), ({"b": 3}, None)]


def test_arff_nominal_attributes_are_categories(tables):
    header = (
        "@RELATION r\n@ATTRIBUTE day {1,2}\n@attribute 'a b' string\n@attribute y {10,20}\n@DATA\n"
    )
    assert tables.read(header + "% note\n2, 'it\\'s, so', 20\n") == [
        ({"day=2": 1, "a b=it's, so": 1}, "20")
    ]


def test_parquet_types(tables):
    record = {"at": datetime(2024, 3, 1, 6), "ok": True, "list": [1], "y": 1}
    path = tables.save([record], "parquet")
    assert tables.read(path, ignore="list") == tables.read("at,ok,y\n2024-03-01 06:00,true,1\n")
    with pytest.raises(InputError, match=r"'list' holds list.*data.ignore"):
        tables.read(path)


def test_quoted_line_breaks_across_blocks(tables, small_blocks):
    rows = tables.read("a,note,y\n" + '1,"two\n\nlines, ""so""",yes\n' * 100)
    assert rows == [({"a": 1, 'note=two\n\nlines, "so"': 1}, "yes")] * 100


CSV, JSONL, LIBSVM = "a,b,y\n" + "1,2,0\n\n" * 99, '{"a": 1, "y": 0}\n' * 199, "1 1:2\n" * 199


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        (CSV, b"1,2", "has 2 cells"),
        (CSV, b"1,2,0,4", "has 4 cells"),
        (CSV, b"1,two,0", "column 'b': 'two' is not a finite number"),
        (CSV, b"1,1e99,0", "column 'b': '1e99' is not a finite number"),
        (CSV, b'1,2,"0', "a quoted cell does not close"),
        (CSV, b"1,2,\xe9", "is in another encoding"),
        (CSV, b"1,2,0.5", "the label 'y': '0.5' is an amount"),
        (JSONL, b'{"a": 1,', "is not one JSON object"),
        (JSONL, b"[1]", "is not one JSON object"),
        (JSONL, b'{"a": "\\ud800"}', "is not one JSON object"),
        (LIBSVM, b"1 1:x", "a feature: 'x' is not a finite number"),
        (LIBSVM, b"1 1:1 5", "a feature: '5' is not index:value"),
        (LIBSVM, b"1 2:1 1:1 2:1", "has the index 2 twice"),
    ],
    ids=lambda value: value if isinstance(value, bytes) else "",
)
def test_a_bad_row_names_its_line_once_it_is_reached(tables, small_blocks, good, bad, message):
    path = tables.write(good.encode() + bad + b"\n" + good.splitlines()[-2].encode())
    with pytest.raises(InputError) as error:
        tables.read(path)
    assert f"{path}, line 200: {message}" in str(error.value)
    assert len(tables.read(path, limit=99)) == 99


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"a,b\n", "has no rows"),
        (b"PK\x03\x04....", "save it as CSV"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
        (gzip.compress(b"1,2\n" * 99, mtime=0)[:-9], "cannot be read"),
        ("a,b\n1,2\n".encode("utf-16"), "data.encoding"),
        (b"@relation r\n@attribute a real\n", "no @data"),
    ],
)
def test_unreadable_files(tables, content, message):
    with pytest.raises(InputError, match=message):
        tables.read(content)


def test_a_missing_file(tables, tmp_path):
    with pytest.raises(InputError, match=r"absent.csv: cannot be read: No such file"):
        tables.read(tmp_path / "absent.csv")


def test_an_empty_last_column_without_a_header_is_named_or_chosen(tables, caplog):
    assert tables.read("1,2,0,\n" * 3) == [({"1": 1, "2": 2}, "0")] * 3
    assert "column 4 is empty in the first rows, so the label is taken from column 3" in caplog.text
    rows = tables.read("1,2,0,\n" * 300 + "1,2,0,up\n", target=4)
    assert [rows[0][1], rows[-1]] == [None, ({"1": 1, "2": 2, "3": 0}, "up")]


@pytest.mark.parametrize(
    "odd",
    [
        '{"a": 2.5, "at": "2024-03-01 06:00", "ok": false, "new": "red", "y": null}',
        '{"a": "7", "ok": null, "y": 1.0}',
        '{"a": NaN, "ok": 12345678901234567890123, "y": 1}',
        '{"a": 1, "a": 2, "deep": {"b": [3]}, "y": 1}',
        '{"a": 1, "ok": "\\udc00", "y": 1}',
        '{"a": 1, "ok": "\udce9", "y": 1}',
        '{"a": 1, "y": 1}{"a": 2, "y": 0}\n',
        '{"a": 1e999, "y": 1}',
    ],
    ids=ascii,
)
def test_arrow_reads_json_lines_as_json_does(tables, small_blocks, monkeypatch, odd):
    usual = '{"a": 1, "at": "2024-02-29", "ok": true, "y": 0}\n' * 20
    path = tables.write((usual + f"{odd}\n" * 20 + usual).encode(errors="surrogateescape"))

    def outcome():
        try:
            return tables.read(path)
        except InputError as error:
            return str(error)

    with mock.patch.object(jsonl, "_parse", wraps=jsonl._parse) as parse:
        quick = outcome()
    assert parse.call_count < 55
    monkeypatch.setattr(jsonl, "_split_with_arrow", lambda chunk: None)
    assert quick == outcome()
