import pytest

from aso_ray.errors import InputError

CLEAN = "a,b,y\n1.5,-1200,up\n2,,down\n0.25,7,up\n"
ROWS = [({"a": 1.5, "b": -1200}, "up"), ({"a": 2}, "down"), ({"a": 0.25, "b": 7}, "up")]

SAME_AS_CLEAN = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR and no last line end": CLEAN.replace("\n", "\r").strip(),
    "title": "Sales, by week\n\n" + CLEAN,
    "padded title": "Sales,,\nExported,2024-01-02,\n,,\n" + CLEAN,
    "separator line": "sep=|\n" + CLEAN.replace(",", "|"),
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,\n  \n"),
    "padding": CLEAN.replace(",", " , "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
    "dressed numbers": CLEAN.replace("-1200", '"($1,200.00)"').replace("7", "+7 %"),
    "typographic minus": CLEAN.replace("-1200", "−1 200"),
    "labels in other case": CLEAN.replace("7,up", "7, UP "),
    "pandas index": ",a,b,y\n0,1.5,-1200,up\n1,2,,down\n2,0.25,7,up\n",
    "R row names": '"a" "b" "y"\n"1" 1.5 -1200 "up"\n"2" 2 NA "down"\n"3" 0.25 7 "up"\n',
    **{
        f"missing as {it}": CLEAN.replace(",,", f",{it},")
        for it in ("N/A", "?", "null", "-", "NaN")
    },
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_the_result_is_the_clean_file_s(tables, content):
    assert tables.read(content) == ROWS


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (CLEAN.replace(",,", ",-200.0,"), {"missing_markers": -200}),
        (CLEAN.replace(",,", ",Unknown,"), {"missing_markers": "unknown"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("1:2:3\n" + CLEAN.replace(",", ":"), {"separator": ":", "skip_lines": 1}),
    ],
)
def test_keys_say_what_the_file_does_not(tables, content, keys):
    assert tables.read(content, **keys) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;y\n1,200;up\n3,400;down\n", "data.decimal"),
        ("a,y\n01/02/2024,up\n03/02/2024,down\n", "data.day_first"),
        ("a,y\n12 kg,up\n13 kg,down\n", "line 2: column 'a': '12 kg' is not a finite number"),
        ("a,y\noops,up\n1,down\n2,up\n", "line 2: column 'a': 'oops'"),
        ("a,y\n" + "".join(f"{it}kg,up\n" for it in range(200)), "not read as numbers or dates"),
        ("a,y\n1,120\n2,450\n", "data.task"),
    ],
    ids=["decimal", "dates", "units", "stray word", "attached units", "task"],
)
def test_what_is_ambiguous_is_refused(tables, content, message):
    with pytest.raises(InputError, match=message):
        tables.read(content)


def test_a_sparse_first_row_is_no_title(tables):
    assert tables.read("red,,,,1\nblue,1,2,3,0\nred,1,2,3,1\n")[0] == ({"1=red": 1}, "1")


def test_columns_by_name_and_number(tables):
    content = "y,key,zip,junk,a,b\n2.5,r1,1234,x,1,2\n"
    stream = tables.open(content, target="Y", id=2, categories="zip", ignore=-3, features=2)
    assert tables.named(stream) == [({"zip=1234": 1, "a": 1}, 2.5)]
    with pytest.raises(InputError, match=r"data.ignore.*did you mean 'junk'"):
        tables.open(content, ignore="junc")


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["cat", "dog"], "classification"),
        (["+1", "-1.0"], "classification"),
        (list(range(30)) * 2, "classification"),
        (list(range(31)) * 2, "regression"),
        ([1, 1.5], "regression"),
    ],
)
def test_automatic_task(tables, labels, task):
    assert tables.open("a,y\n" + "".join(f"1,{label}\n" for label in labels)).task == task


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-15T18:00:00+02:00",
        "15.03.2024 18.00.00",
        "3/15/24 6:00 PM",
        "Fri, Mar 15th 2024 18:00",
    ],
)
def test_spellings_of_one_moment(tables, written):
    ((features, _),) = rows = tables.read(f"at;y\n{written};1\n")
    assert rows == tables.read("at,y\n2024-03-15 18:00:00,1\n")
    assert (len(features), features["at (day sine)"]) == (6, -1)


def test_dates_make_a_fixed_set_of_features(tables):
    content = "on,at,y\n" + "".join(f"{day}/02/2024,6:00,1\n" for day in (1, 8, 15)) + "n/a,,1\n"
    rows = [features for features, _ in tables.read(content)]
    assert [len(features) for features in rows] == [8, 8, 8, 0]
    assert len({features["on (week sine)"] for features in rows[:3]}) == 1
    assert rows[0]["at (day sine)"] == 1
