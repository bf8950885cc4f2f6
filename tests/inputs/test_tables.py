import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest

from latentbn.errors import InputError, LatentbnWarning
from latentbn.inputs.tables import feature_columns, read_table
from latentbn.storage import csv_text

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")

CLEAN = "größe,count,kind\n1.5,3,a\n-2.25,40,b\n1234.5,7,a\n"
EXPECTED = {"größe": [1.5, -2.25, 1234.5], "count": [3, 40, 7], "kind": ["a", "b", "a"]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned by spaces": CLEAN.replace(",", "   ").replace("\n", " \n "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "rows as single cells": "".join(f'"{line}"\n' for line in CLEAN.splitlines()),
    "with quotes inside": "".join(f'"{it}"\n' for it in GERMAN.replace("a", '""a""').splitlines()),
    "some rows as single cells": GERMAN.replace("1,5;3;a", '"1,5;3;a"'),
    "separator line": "sep=;\n" + GERMAN,
    "windows": CLEAN.replace("\n", "\r\n") + "\x1a",
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")},
    "title": "Survey\n" + CLEAN,
    "title with commas": "Survey, north, spring\n\n" + CLEAN,
    "padded title": "Survey 2024;;\n;;\n" + GERMAN,
    "export details": "Exported,2024-01-31\nRows,3\n" + CLEAN,
    "group names": "measures,measures,label\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN.replace("-2", "# checked\n-2"),
    "commented header": "# " + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "joined files": CLEAN.replace("1234", "\ufeffgröße,count,kind\n1234"),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_same_table(read, form):
    table = read(SAME_TABLE[form])
    assert table.to_dict("list") == EXPECTED
    assert [dtype.kind for dtype in table.dtypes[:2]] == ["f", "i"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN.encode("cp1252"), "read as cp1252"),
        (CLEAN + "Total,50,\n", "line 5, was skipped"),
        (CLEAN + "\nSource: our survey\n", "line 6, was skipped"),
    ],
)
def test_guesses_come_with_a_warning(read, content, note):
    with pytest.warns(LatentbnWarning, match=note):
        assert read(content).to_dict("list") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["温度", "−", "∞", "é", "µ±", "😀"])
def test_unicode_is_never_taken_for_a_code_page(read, name, encoding):
    assert list(read(f"{name};b\n1;2\n".encode(encoding))) == [name, "b"]


@pytest.mark.parametrize("n_rows", [2, 2000])
@pytest.mark.parametrize("names", ["âge;durée", "año;€", "temp °C;m²"])
def test_a_few_western_letters_are_enough(read, names, n_rows):
    with pytest.warns(LatentbnWarning, match="not UTF-8"):
        table = read((names + "\n12;7" * n_rows).encode("cp1252"))
    assert list(table) == names.split(";")


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("name", "encoding"), [("długość", "cp1250"), ("вид", "cp1251"), ("é", "utf-16-le")]
)
def test_a_named_encoding_is_not_guessed(read, name, encoding):
    content = f"{name};b\n1;2\n".encode(encoding)
    assert list(read(content, encoding=encoding)) == [name, "b"]
    with pytest.raises(InputError, match="is not utf-8 text"):
        read(content, encoding="utf-8")
    with pytest.raises(InputError, match="Unknown encoding 'klingon'"):
        read(content, encoding="klingon")


@pytest.mark.parametrize(
    ("cell", "value"),
    {
        "−1.5": -1.5, "(1.5)": -1.5, "1.5-": -1.5, "+1.5E2": 150, "１２": 12, "12.5 %": 0.125,
        "$1,234.50": 1234.5, "-€3": -3, "1'234.5": 1234.5, "12,34,567": 1234567, "'7": 7,
    }.items(),
)  # fmt: skip
def test_number_spellings(read, cell, value):
    assert read(f"a;b\n0.5;1\n{cell};2\n")["a"].tolist() == [0.5, value]


@pytest.mark.parametrize(
    ("content", "as_point", "as_comma"),
    [("a;b\n7;1\n1.234;2\n", 1.234, 1234), ('a,b\n7,1\n"1,234",2\n', 1234, 1.234)],
)
def test_an_ambiguous_number_needs_the_decimal_mark(read, content, as_point, as_comma):
    with pytest.raises(InputError, match=r"line 3, column 'a': '1.234'.*decimal="):
        read(content)
    assert read(content, decimal=".")["a"].tolist() == [7, as_point]
    assert read(content, decimal=",")["a"].tolist() == [7, as_comma]


def test_one_column_of_decimal_commas_needs_the_decimal_mark(read):
    assert read("a\n1,5\n2\n3,25\n", decimal=",")["a"].tolist() == [1.5, 2, 3.25]
    assert read("a,b\n1,5\n3,25\n", decimal=",")["a"].tolist() == [1, 3]


def test_a_late_cell_settles_the_decimal_mark(read):
    table = read("a;b\n" + "1.234;2\n" * 500 + "5;0,5\n")
    assert table["a"].iloc[0] == 1234 and table["b"].iloc[-1] == 0.5


@pytest.mark.parametrize("seed", range(30))
def test_a_table_without_header_loses_no_row(read, seed):
    random = np.random.default_rng(seed)
    values = random.normal(0, 50, random.integers(1, 7, 2)).round(random.choice([0, 2]))
    separator = random.choice([",", ";", "\t", " "])
    text = "\n".join(separator.join(f"{value:g}" for value in row) for row in values)
    table = read(text.replace(".", ",") if separator == ";" and ";" in text else text)
    assert table.to_numpy().tolist() == values.tolist()
    assert table.columns[0] == "1" and table.index[0] == 1


@pytest.mark.parametrize(
    "content",
    ["0,1,2\n3,4,5\n6,7,8\n", "1,2,a\n3,4,b\n5,6,a\n", "NA,2\n3,4\n5,6\n", ",2,1\n3,4,1\n5,6,1\n"],
)
def test_odd_first_rows_are_still_data(read, content):
    assert read(content).index.tolist() == [1, 2, 3]


@pytest.mark.parametrize("seed", range(12))
def test_categories_need_no_header(read, seed):
    random = np.random.default_rng(seed)
    cells = random.choice(["red", "tall", "old"], (40, seed % 4 + 2)).astype(object)
    cells[0, -1] = ["", "rare", "red"][seed % 3]
    body = "".join(",".join(row) + "\n" for row in cells)
    assert read(body).fillna("").to_numpy().tolist() == cells.tolist()
    names = ",".join("abcde"[: cells.shape[1]]) + "\n"
    joined = read(2 * (names + body))
    assert (joined.columns[0], len(joined)) == ("a", 80)
    assert len(read(body.replace("rare", "x"), header=False)) == 40


@pytest.mark.parametrize("cells", [["1,5", "2,25"], ["Hill, Ann", "Poe, Al"], ["a,b", "c", "d"]])
def test_one_column_of_quoted_cells_stays_one(read, cells):
    assert read("name\n" + "".join(f'"{cell}"\n' for cell in cells)).shape == (len(cells), 1)


@pytest.mark.parametrize("header", ["0,1,2", "400,410,class"])
def test_numbers_as_column_names(read, header):
    content = header + "\n" + "0.5,1.5,a\n2.5,3.5,b\n" * 3
    with pytest.warns(LatentbnWarning, match="read as column names"):
        assert read(content).columns.tolist() == header.split(",")
    assert read(content, header=True).shape == (6, 3)
    assert read(content, header=False).shape == (7, 3)


def test_the_index_counts_lines_of_the_file(read):
    table = read('Title\n\na,b,c\n1,2,"two\nlines, ""quoted"""\n\n3,4,5" disk\n6,7,None\n')
    assert table.index.tolist() == [4, 7, 8]
    assert table["c"].tolist() == ['two\nlines, "quoted"', '5" disk', "None"]


def test_a_class_called_total_is_no_footer(read):
    assert len(read("loss,a\ntotal,1\npartial,2\ntotal,3\n")) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n \n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "2 columns called 'a'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: 3 cells"),
        ('a,b\n1,"2\n3,4\n', "line 2: a quotation mark is never closed"),
        ("a\n1,5\n2,25\n", "line 2: '1,5' may be one number or two"),
        (b"PK\x03\x04 sheet", "save it as CSV"),
        (bytes(range(256)), "binary"),
        (CLEAN.encode("utf-16-be"), "name its encoding"),
        (CLEAN.encode("utf-16")[:-1], "damaged"),
    ],
)
def test_unreadable_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_missing_and_oversized_files_are_refused(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr("latentbn.inputs.tables.MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read(CLEAN)


def test_mangled_files_give_numbers_or_an_input_error(read):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(300):
        characters = list(random.choice([CLEAN, GERMAN, "1 2\n3 4\n"]))
        for place in random.integers(len(characters), size=random.integers(1, 6)):
            characters[place] = random.choice([*',;"\n\t #.-e9x\xa0', ""])
        try:
            with warnings.catch_warnings(action="ignore", category=LatentbnWarning):
                features = feature_columns(read("".join(characters)))
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert np.isfinite(features.to_numpy(dtype=float)).all()
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("", "{}"),
        ("line", "{}"),
        ("PatientID", "7{}3"),
        ("code", "P{}"),
        ("colour", "red"),
        ("x", ""),
    ],
)
def test_ids_and_columns_without_numbers_are_left_out(read, name, cell):
    rows = "".join(f"{cell.format(n)},{n * n},{n % 3}\n" for n in range(12))
    with pytest.warns(LatentbnWarning, match="not used as a feature"):
        assert feature_columns(read(f"{name},acid,paid\n{rows}")).columns.tolist() == [
            "acid",
            "paid",
        ]


def test_row_names_without_a_header_cell(read):
    table = read('"a" "b"\n"1" 0.5 7\n"2" 1.5 9\n"3" 2.5 4\n')
    assert table[["a", "b"]].to_numpy().tolist() == [[0.5, 7], [1.5, 9], [2.5, 4]]


def test_columns_can_be_kept_or_excluded(read):
    table = read("id,a,b\n1,2,3\n2,4,x\n")
    assert feature_columns(table, exclude=["B"], keep=["id"]).columns.tolist() == ["id", "a"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3;", "Line 4, column 'b'.*missing"),
        ("3", "Line 4, column 'b'.*missing"),
        ("3;#DIV/0!", "Line 4, column 'b'.*missing"),
        ("3;-inf", "Line 4, column 'b'.*infinite"),
        ("3;about 4", "Line 4, column 'b': 'about 4' is not a number"),
        ("3;1_000", "Line 4, column 'b': '1_000' is not a number"),
        ("3;4,5", "'4,5' on line 4"),
    ],
)
def test_bad_cells_are_refused_by_line_and_column(read, row, message):
    with pytest.raises(InputError, match=message):
        feature_columns(read(f"a;b\n1;2.5\n\n{row}\n5;6.5\n"))


def test_a_bad_first_row_is_not_taken_for_the_header(read):
    with pytest.raises(InputError, match="Line 2, column 'a': 'cm'"):
        feature_columns(read("a,b\ncm,kg\n1,2\n3,4\n5,6\n"))


def test_written_text_never_starts_a_formula():
    frame = pd.DataFrame({"=A1": [-1.5, 2], "name": ["@x", "a\r=1"]}, index=["=1+1", "<script>"])
    rows = list(csv.reader(io.StringIO(csv_text(frame.rename_axis("+i"), index=True))))
    assert rows == [["'+i", "'=A1", "name"], ["'=1+1", "-1.5", "'@x"], ["<script>", "2.0", "a =1"]]
    assert frame["name"].iloc[0] == "@x"


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("title", ["", "Tea survey,2024,,,,,,\n"])
@pytest.mark.parametrize("row", ["{},Yes,a,b,a,1,2,3", "r{},Yes,a,b,a,c,d,e"])
def test_a_surveys_header_has_blank_cells(read, header, title, row):
    rows = "".join(row.format(7 * number) + "\n" for number in range(9))
    table = read(f"{title}Respondent,,Shops,,,Teas,,\n{rows}", header=header)
    assert (len(table), table.columns[0], table.columns[5]) == (9, "Respondent", "Teas")


@pytest.mark.parametrize("others", ["1.234,4", "$349 ,4", '3.5,"1,2"'])
def test_other_cells_settle_the_mark_of_amounts(read, others):
    table = read(f'price,a,b\n"$67,349 ",{others}\n"$7,349 ",2,neither\n')
    assert table["price"].tolist() == [67_349, 7_349]
