import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warploci.errors import InputError
from warploci.formats.phenotypes import read_phenotypes
from warploci.formats.results import write_table

CLEAN = "id\tsite\tyield\n007\tNorth field\t1.5\nNA12878\tb\tNA\nx\tb\t-20\n"
AS_SAVED = {
    "commas": CLEAN.replace("\t", ","),
    "decimal commas": CLEAN.replace("\t", ";").replace("1.5", "1,5"),
    "spaces": CLEAN.replace("North field", '"North field"').replace("\t", "   "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\t\t\n", 2) + "\n\n",
    "title": "Trial 7, second year,\nby Ann,,\n,,\n" + CLEAN.replace("\t", ","),
    "PLINK's header": "#" + CLEAN.replace("id", "ID").replace("\tNA", "\t."),
    "R's own": '"id" "site" "yield"\n"1" "007" "North field" 1.5\n"2" "NA12878" "b" NA\n"3" "x" "b" -20\n',
    "spare columns": CLEAN.replace("\tNA", "\t").replace("\n", "\t\t\n"),
}


def saved(folder, text, name="table.txt"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    records = read_phenotypes(saved(tmp_path, text), "id")
    assert records.ids.tolist() == ["007", "NA12878", "x"]
    assert records.values("site").tolist() == ["North field", "b", "b"]
    np.testing.assert_array_equal(records.values("yield"), [1.5, np.nan, -20])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-20", "2O"), "line 4, column 'yield': '2O' is not a number"),
        (CLEAN.replace("-20", "-9"), "line 4, column 'yield': -9 could be a value or a code"),
        (CLEAN.replace("1.5", "1,500"), "line 2, column 'yield': the comma in '1,500' could mark"),
        (CLEAN.replace("\tb\tNA", "\tb"), "line 3: has 2 cells"),
        (CLEAN.replace("North", '"North'), "line 2: cannot be split"),
        (CLEAN.replace("site", "yield"), "repeats the column 'yield'"),
        (CLEAN.replace("yield", "yeild"), "no column 'yield'. Did you mean 'yeild'"),
        (CLEAN + "Total\t\t9\n", "line 5: the row 'Total' looks like a summary"),
        ("\n\n", "is empty"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=f"table.txt.*{message}"):
        read_phenotypes(saved(tmp_path, text), "id").numbers("yield")


def test_minus_nine_follows_the_setting(tmp_path):
    path = saved(tmp_path, CLEAN.replace("-20", "-9.0"))
    assert read_phenotypes(path, "id", ["NA"]).numbers("yield")[2] == -9
    assert np.isnan(read_phenotypes(path, "id", [-9]).numbers("yield")[2])


def test_a_truncated_gzip_is_an_error(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(CLEAN.encode() * 50)[:-12])
    with pytest.raises(InputError, match=r"t\.gz: is truncated"):
        read_phenotypes(tmp_path / "t.gz")


def test_files_are_joined_on_the_id(tmp_path):
    first, second = (
        saved(tmp_path, "id y\nb 1\na 2\nb 3\n", "1"),
        saved(tmp_path, "id sex\na f\nb m\nc f\n", "2"),
    )
    records = read_phenotypes([first, second], "id")
    assert list(zip(records.ids, records.labels("y"), records.labels("sex"), strict=True)) == [
        ("b", "1", "m"), ("a", "2", "f"), ("b", "3", "m"), ("c", None, "f"),
    ]  # fmt: skip


@given(
    st.lists(
        st.tuples(st.text('ab"\t ,é', min_size=1), st.floats(allow_infinity=False, width=32)), min_size=1
    )
)
def test_results_read_back(tmp_path_factory, rows):
    path, table = tmp_path_factory.mktemp("out") / "t.tsv.gz", pd.DataFrame(rows, columns=["name", "value"])
    write_table(path, table)
    pd.testing.assert_frame_equal(pd.read_table(path, dtype={"value": float}), table, rtol=1e-8, atol=0)


def test_names_do_not_become_formulas(tmp_path):
    write_table(tmp_path / "t.tsv", {"name": ["=1+1", "-", "+cmd|x", "a=b"], "value": [-1.0, 2, 3, 4]})
    assert (tmp_path / "t.tsv").read_text() == "name\tvalue\n'=1+1\t-1\n-\t2\n'+cmd|x\t3\na=b\t4\n"


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(Exception, match="same length"):
        write_table(tmp_path / "t.tsv", {"a": [1, 2], "b": [1]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cells", [("1,197.25", "-2,000", "3"), ("1.197,25", "\N{MINUS SIGN}2.000", "3,0")])
def test_thousands_marks_are_read_where_they_are_plain(tmp_path, cells):
    path = saved(tmp_path, "id\tx\n" + "".join(f"s\t{cell}\n" for cell in cells))
    assert read_phenotypes(path).values("x").tolist() == [1197.25, -2000, 3]
