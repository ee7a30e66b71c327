import pytest

from aso_ray.core.errors import InputError

CLEAN = "a,b,y\n1.5,-1200,up\n2,,down\n0.25,7,up\n"
ROWS = [({"a": 1.5, "b": -1200}, "up"), ({"a": 2}, "down"), ({"a": 0.25, "b": 7}, "up")]

SAME_AS_CLEAN = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR and no last line end": CLEAN.replace("\n", "\r").strip(),
    "title": "Sales, by week\n\n" + CLEAN,
    "padded title": "Sales,,\nExported,2024-01-02,\n,,\n" + CLEAN,
    "separator line": "sep=|\n" + CLEAN.replace(",", "|"),
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,\n  \n"),
    "units": CLEAN.replace("y\n", "y\ndegC,m/s,\n"),
    "header again": CLEAN.replace("0.25", "a,b,y\n0.25"),
    "joined with units and marks": CLEAN.replace("y\n", "y\nkg,%,\n").replace(
        "0.25", '\ufeff"a","b","y"\nkg,%,\n0.25'
    ),
    "full-width letters": CLEAN.replace("7,up", "7,\uff35\uff30"),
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
        for it in ("N/A", "?", "null", "-", "NaN", "inf", "-Infinity")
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
        ("a,y\n" + "".join(f"1,{it}\n" for it in [0] * 60 + [1] * 20 + [2, 2, 3]), "data.task"),
        ("a,y\n" + "".join(f"1,{it % 40}\n" for it in range(400)), "data.task"),
    ],
    ids=["decimal", "dates", "units", "stray word", "attached units", "task", "counts", "40"],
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
        ([2, 4, 4, 4], "classification"),
        ([it * it for it in range(31)], "regression"),
        ([int(1.01**it) for it in range(700)], "regression"),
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


@pytest.mark.parametrize("form", ["{year}-{month:02}", "{month}/{year}", "{name} {year}"])
def test_months_have_a_place_in_the_year(tables, form):
    names = ["Jan", "Feb", "March", "Apr", "May", "June", "Jul", "Aug", "Sept", "Oct", "Nov", "Dec"]
    cells = [
        form.format(year=year, month=month, name=name)
        for year in range(2010, 2020)
        for month, name in enumerate(names, 1)
    ]
    rows = tables.read("on,y\n" + "".join(f"{cell},1.5\n" for cell in cells))
    assert rows[3][0] == pytest.approx({"on (year sine)": 1, "on (year cosine)": 0})
    assert rows[:12] == rows[-12:]


@pytest.mark.parametrize(
    "cells",
    [
        ["71053", "84406B", "85123"] * 9,
        [f"{it}-eu" for it in range(100, 400)],
        ["2012-13", "2011-12"],
    ],
    ids=["stock codes", "codes that start with digits", "seasons"],
)
def test_codes_are_categories(tables, cells):
    rows = tables.read("a,y\n" + "".join(f"{cell},up\n" for cell in cells))
    assert [features for features, _ in rows] == [{f"a={cell.lower()}": 1} for cell in cells]


def test_fractions_below_a_first_word_are_numbers(tables, small_blocks):
    rows = tables.read("a,y\n" + "warming up,1\n" * 40 + "21.5,0\n")
    assert [rows[0][0], rows[-1][0]] == [{"a=warming up": 1}, {"a": 21.5}]


def test_unicode_spellings_are_one_category_and_class(tables):
    first, second = tables.read("a,y\ncaf\xe9 noir,\xe9\nCafe\u0301\xa0noir,e\u0301\n")
    assert first == second == ({"a=caf\xe9 noir": 1}, "\xe9")


def test_an_infinite_label_is_a_bad_row(tables):
    with pytest.raises(InputError, match=r"line 3: the label 'y': 'inf'"):
        tables.read("a,y\n1,2.5\n1,inf\n")


def test_a_header_that_comes_again_among_words(tables, small_blocks):
    part = "colour,state\n" + "red,ok\nblue,bad\nred,bad\n" * 9
    assert tables.read(part * 4) == tables.read(part) * 4
    assert tables.read(part)[0] == ({"colour=red": 1}, "ok")
    with pytest.raises(InputError, match=r"line 29: .*in another order"):
        tables.read(part + "state,colour\nok,red\n")


@pytest.mark.parametrize("later", ['a screen of 24"', 'he said "ok" then', "no more quotes"])
@pytest.mark.parametrize("gap", [0, 60, 250])
def test_stray_quotes_among_tabs_are_characters(tables, later, gap):
    texts = ["hello", '"never closed', *["hello"] * gap, later, "bye"]
    rows = tables.read("y\ttext\n" + "".join(f"ham\t{it}\n" for it in texts), target="y")
    assert [features for features, _ in rows] == [{f"text={it}": 1} for it in texts]


def test_a_quoted_cell_among_tabs_may_span_lines(tables):
    assert tables.read('a\tb\ty\n1\t"x\nz"\tup\n') == [({"a": 1, "b=x\nz": 1}, "up")]


def test_quotes_that_swallow_rows_among_commas_need_the_key(tables):
    content = 'y,text\nham,hi\nham,"open\n' + "ham,hi\n" * 9 + 'ham,24"\n'
    with pytest.raises(InputError, match=r"line 3: .*data.quotes"):
        tables.read(content, target="y")
    assert [len(tables.read(content, target="y", quotes=it)) for it in (False, True)] == [12, 2]


def test_a_label_na_beside_codes_needs_a_key(tables, small_blocks):
    content = "x,region\n" + "1,EU\nNA,APAC\n" * 90 + "3,NA\n"
    with pytest.raises(InputError, match=r"line 182: .*data.keep_labels=NA"):
        tables.read(content)
    assert tables.read(content, missing_markers="NA")[-1] == ({"x": 3}, None)
    stream = tables.open(content, keep_labels="NA")
    assert tables.named(stream)[-2:] == [({}, "APAC"), ({"x": 3}, "NA")]
    assert tables.read(content, earlier=stream.position())[-1] == ({"x": 3}, "NA")


def test_a_label_na_beside_words_is_missing_and_says_so(tables, caplog):
    assert tables.read("x,y\n1,up\n2,NA\n")[-1] == ({"x": 2}, None)
    assert "data.keep_labels=NA" in caplog.text


def test_an_earlier_run_s_task_stays(tables):
    content = "a,y\n" + "".join(f"1,{it}\n" for it in range(150))
    first = tables.open("a,y\n1,0\n", task="classification")
    assert tables.read(content, earlier=first.position())[-1] == ({"a": 1}, "149")


def test_an_old_run_that_took_the_header_for_a_row_goes_on_so(tables):
    content = ("colour,state\n" + "red,ok\nblue,bad\n" * 9) * 2
    old = tables.open(content, header=False).position()
    old["schema"] = {key: old["schema"][key] for key in ("target", "task", "decimal", "columns")}
    assert tables.read(content, earlier=old)[1] == ({"1=red": 1}, "ok")
