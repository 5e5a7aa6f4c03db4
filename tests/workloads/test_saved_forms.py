"""A file as people save it gives what a clean one gives, or a message that names the cause."""

import csv
import gzip
import io
import json
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simkit.workloads.traces.tables.opening import open_table
from simkit.workloads.traces.tables.table import Wanted
from tests.workloads.helpers import build, refusal, row, rows

HEADER = "arrival_s,prompt_tokens,output_tokens"
CLEAN = f"{HEADER}\n0.5,3740,44\n1.125,396,1000\n1200.25,12,9\n"
EXPECTED = [(0.5, 3740, 44), (1.125, 396, 1000), (1200.25, 12, 9)]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.splitlines()[1:]

FORMS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "gzipped utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "windows-1252": f"Exporté\n{CLEAN}".encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("3740", "3.740").replace("1000", "1.000").replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace("3740", "3\u202f740").replace("1200", "1\xa0200"),
    "thousands commas": CLEAN.replace("3740", '"3,740"')
    .replace("1000", '"1,000"')
    .replace("1200.25", '"1,200.25"'),
    "thousands apostrophes": CLEAN.replace("3740", "3'740"),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "whole with a point": CLEAN.replace(",44", ",44.0").replace("396", "396.000").replace("3740", "3.74e3"),
    "header words": CLEAN.replace(HEADER, " Arrival (s), Prompt Tokens ,OUTPUT-TOKENS"),
    "title": f'Requests, "May; 2024\n\nsep=,\n{CLEAN}',
    "blank rows": "\n" + CLEAN.replace("44\n", "44\n\n  \n,,\n") + ",,\n\n",
    "comments": "# made by hand\n" + CLEAN.replace("44\n", "44\n# a pause\n"),
    "fence": f"```csv\n{CLEAN}```\n",
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "index column": "\n".join([f",{HEADER}", *(f"{i},{line}" for i, line in enumerate(BODY))]),
    "trailing separator": "\n".join([HEADER, *(f"{line}," for line in BODY)]),
    "unsorted": "\n".join([HEADER, *reversed(BODY)]),
    "totals": f"{CLEAN}Total,4148,1053\n",
    "json as text": [{key: str(value) for key, value in row(*each).items()} for each in EXPECTED],
    "json in capitals": [
        {key.upper(): float(value) for key, value in row(*each).items()} for each in EXPECTED
    ],
    "json with comments": f"// a trace\n```json\n{json.dumps([row(*each) for each in EXPECTED])}\n```",
}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_same_as_the_clean_file(save, request, form, chunked):
    if chunked:
        request.getfixturevalue("small_chunks")
    assert rows(build(trace=save(FORMS[form]))) == EXPECTED


@settings(max_examples=50)
@given(
    st.lists(
        st.tuples(st.integers(0, 10**8), st.integers(1, 10**6), st.integers(1, 3000)), min_size=1, max_size=5
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", " ")]),
)
def test_numbers_are_read_rightly_or_asked_about(tmp_path_factory, requests, delimiter, marks):
    decimal, thousands = marks
    spell = str.maketrans({".": decimal, ",": thousands})
    path = tmp_path_factory.mktemp("numbers") / "trace"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(HEADER.split(","))
        for ms, *lengths in requests:
            writer.writerow(
                f"{number}".translate(spell) for number in (f"{ms / 1000:,.3f}", *map("{:,}".format, lengths))
            )
    expected = sorted(((ms / 1000, *lengths) for ms, *lengths in requests), key=lambda each: each[0])
    assert rows(build(trace=path, decimal=decimal)) == expected
    try:
        found = rows(build(trace=path))
    except ValueError as error:
        found = expected if "Set `decimal`" in str(error) else error
    assert found == expected


@pytest.mark.parametrize(
    ("line", "readings"),
    [
        ("1.250;10;5", {".": (1.25, 10, 5), ",": (1250, 10, 5)}),
        ("1;512.000;5", {".": (1, 512, 5), ",": (1, 512_000, 5)}),
    ],
)
def test_an_ambiguous_number_is_asked_about(save, line, readings):
    path = save(f"{HEADER.replace(',', ';')}\n{line}\n")
    error = refusal(trace=path)
    assert "line 2" in error.place
    assert "could be a fraction or a number in the thousands" in error.message
    assert {mark: rows(build(trace=path, decimal=mark))[0] for mark in readings} == readings


def dated(*stamps):
    return "TIMESTAMP,ContextTokens,GeneratedTokens\n" + "".join(f'"{stamp}",10,5\n' for stamp in stamps)


@pytest.mark.parametrize(
    "stamps",
    [
        ("2023-11-16T23:59:58.5Z", "2023-11-17T00:00:01Z"),
        ("2023-11-16 23:59:58,5", "2023-11-17 00:00:01,000"),
        ("2023/11/16 23:59:58.5", "2023/11/17 00:00:01"),
        ("20231116T235958.5", "20231117T000001"),
        ("16/11/2023 23:59:58.5000000", "17/11/2023 0:00:01"),
        ("11/16/2023 11:59:58.5 PM", "11/17/2023 12:00:01 AM"),
        ("16.11.2023, 23:59:58,5", "17.11.2023, 00:00:01"),
        ("11/16/23 11:59:58.5 a.m.", "11/16/23 12:00:01 p.m."),
        ("16 Nov 2023 23:59:58.5", "17 Nov 2023 00:00:01"),
        ("November 30th, 2023 at 23:59:58.5", "December 1st, 2023 at 00:00:01"),
        ("Thu Nov 16 23:59:58.5 UTC 2023", "Fri Nov 17 00:00:01 UTC 2023"),
        ("16/Nov/2023:23:59:58.5 +0000", "17/Nov/2023:01:00:01 +0100"),
        ("2023-10-29 02:59:58.5+02:00", "2023-10-29 02:00:01+01:00"),
        ("2023-11-05 01:59:58.5 PDT", "2023-11-05 01:00:01 PST"),
        ("2023-11-16 23:59:58.5 UTC", "2023-11-16 18:30:01 GMT-05:30"),
        ("2023-11-16 23:59:58.5 JST", "2023-11-17 00:00:01 JST"),
        ("01/02/2024 10:59:58.5", "01/02/2024 11:00:01"),
        ("10:59:58.5", "11:00:01"),
        ("31/12/99 23:59:58.5", "2000-01-01 00:00:01"),
    ],
    ids=lambda stamps: stamps[0],
)
def test_dates(save, stamps):
    assert build(trace=save(dated(*stamps))).arrival_s.tolist() == [0, 2.5]


def test_the_order_of_day_and_month_is_settled_by_any_row_or_asked_for(save, small_chunks):
    days = ["01/02/2024", "01/02/2024", "02/02/2024"]
    path = save(dated(*days))
    assert "`date_order` in the workload to dmy or mdy" in refusal(trace=path).message
    assert build(trace=path, date_order="dmy").arrival_s[-1] == 86_400
    assert build(trace=path, date_order="mdy").arrival_s[-1] == 31 * 86_400
    assert (build(trace=save(dated(*days, "13/02/2024"))).arrival_s / 86_400).tolist() == [0, 0, 1, 12]


def test_spellings_may_change_within_a_file(save, small_chunks):
    stamps = ["2023-11-16 10:00:00", "2023-11-16 10:00:01", "16/11/2023 10:00:02", "2023-11-16 10:00:03"]
    assert build(trace=save(dated(*stamps))).arrival_s.tolist() == [0, 1, 2, 3]


def test_times_without_seconds_are_pointed_out(save):
    assert "no seconds" in build(trace=save(dated("11/16/2023 18:15", "11/16/2023 18:16"))).notes[0]


@pytest.mark.parametrize(
    ("stamps", "cause"),
    [
        (("2023-11-16 10:00:00", "2023-11-16 10:00:01+02:00"), "time zone"),
        (("2023-11-16 10:00:00", "2023-02-30 10:00:00"), "not a date"),
        (("2023-11-16 10:00:00", "9023-11-16 10:00:00"), "not a date"),
        (("2023-11-16 10:00:00", "noon"), "not a date"),
        (("2023-11-16 10:00:00", ""), "missing"),
        (("15:46.7", "15:51.0"), "spreadsheet"),
        (("23:59:58", "00:00:01"), "midnight"),
    ],
)
def test_bad_dates(save, stamps, cause):
    assert cause in refusal(trace=save(dated(*stamps))).message


BAD_VALUES = [
    ("prompt_tokens", "abc", "not a number"),
    ("prompt_tokens", "", "missing"),
    ("prompt_tokens", "12.5", "not a whole number"),
    ("prompt_tokens", "-3", "below 0"),
    ("prompt_tokens", "NaN", "number"),
    ("prompt_tokens", "True", "not a number"),
    ("output_tokens", "100000001", "over the limit of 100,000,000"),
    ("output_tokens", "9" * 30, "over the limit"),
    ("output_tokens", "9" * 400, "not a finite number"),
    ("arrival_s", "inf", "not a finite number"),
    ("arrival_s", "nan", "not a finite number"),
    ("arrival_s", "-1", "negative"),
    ("priority", "1.5", "not a whole number"),
    ("max_tokens", "0", "below 1"),
    ("timeout_s", "0", "leave it empty"),
]


@pytest.mark.parametrize(("column", "value", "cause"), BAD_VALUES, ids=lambda value: value[:16])
def test_a_bad_value_is_placed(save, small_chunks, column, value, cause):
    good = {"note": '"two\nlines"', **row(0), "priority": "", "max_tokens": 7, "timeout_s": ""}
    lines = [",".join(map(str, each)) for each in (good, good.values(), (good | {column: value}).values())]
    path = save("\n".join(["Title", lines[0], lines[1], "", lines[1], " ", lines[1], lines[2], lines[1]]))
    error = refusal(trace=path)
    assert error.place == f"{path}, line 11, column {column}"
    assert cause in error.message


@pytest.mark.parametrize(
    "value", [float("nan"), None, "n/a", True, [1], 2.5, 10**400], ids=lambda v: f"{v}"[:8]
)
def test_a_bad_value_in_json_is_placed(save, small_chunks, value):
    path = save([row(0), row(1), row(2), row(3, value)])
    assert refusal(trace=path).place == f"{path}, line 4, column prompt_tokens"


def test_a_bad_value_in_a_json_list_or_in_parquet_is_placed(save, small_chunks):
    frame = pd.DataFrame([row(0), row(1), row(2, -1)])
    assert refusal(trace=save(frame.to_json(orient="records", indent=1))).place.endswith(
        "line 12, column prompt_tokens"
    )
    assert "line 1, request 3, column" in refusal(trace=save(frame.to_json(orient="records"))).place
    assert refusal(trace=save(frame.to_parquet())).place.endswith("row 3, column prompt_tokens")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        ("", "is empty"),
        (HEADER, "no rows"),
        ("[]", "no requests"),
        (f"{HEADER}\n0,10,0\n", "no usable rows"),
        ("<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04\x14\x00", "Excel"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "not text"),
        (CLEAN.replace("396", "396\0"), "line 3 has a NUL byte"),
        (b"PAR1 and no more", "damaged Parquet"),
        (gzip.compress(CLEAN.encode())[:-12], "cut-off gzip"),
        ("TIMESTAMP,ContextTokens\n2023-11-16,5\n", "lacks the column 'GeneratedTokens'"),
        (f'"{HEADER}"\n"0,10,5"\n', "just one column"),
        (f"{HEADER},Prompt Tokens\n0,1,2,3\n", "two columns"),
        (CLEAN.replace("3740", "3,740"), "line 2: trace: this row has 4 cells"),
        (CLEAN.replace("3740", "3,740,000"), "line 2: trace: this row has 5 cells"),
        (CLEAN.replace("396", "1,396,000"), "line 3: trace: this row has 5 cells"),
        (CLEAN.replace("396", '"396'), "line 3: trace: a quotation mark"),
        (CLEAN + "1300,12", "line 5, column output_tokens"),
        ('{"prompt_tokens": 1, "output_tokens": 1}\n{"prompt_tokens": 1, "outp', "line 2, character"),
        ('{"prompt_tokens": 1, "output_tokens": 1,}', "a comma after the last item"),
        ('[{"prompt_tokens": 1, "output_tokens": 1},\n', "cut off"),
        ('[{"prompt_tokens": 1, "output_tokens": 1}, 7]', "should be an object"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 36 else "",
)
def test_a_file_that_is_no_trace_is_named_for_what_it_is(save, content, cause):
    assert cause in str(refusal(trace=save(content)))


def test_a_missing_file(save, tmp_path):
    path = save(CLEAN)
    assert f"Did you mean '{path.name}'?" in refusal(trace=f"{path}x").message
    assert "Did you mean 'azure-2023-conv'?" in refusal(trace="azure-conv").message
    (tmp_path / "empty").mkdir()
    assert "holds no trace files" in refusal(trace=tmp_path / "empty").message


@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("reading.MAX_REQUESTS", CLEAN),
        ("tables.parquet.MAX_REQUESTS", pd.read_csv(io.StringIO(CLEAN)).to_parquet()),
    ],
    ids=["csv", "parquet"],
)
def test_too_many_rows(save, monkeypatch, limit, content):
    monkeypatch.setattr(f"simkit.workloads.traces.{limit}", 2)
    assert "over the limit of 100,000,000 rows" in refusal(trace=save(content)).message


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_too_many_rows_are_refused_before_any_is_parsed(save, monkeypatch, pack):
    monkeypatch.setattr("simkit.workloads.traces.tables.opening.MAX_REQUESTS", 1000)
    monkeypatch.setattr("simkit.workloads.traces.tables.opening._BLOCK_BYTES", 8192)
    head = b"arrival_s,prompt_tokens,output_tokens\n0,bad,5\n"
    assert "over the limit" in refusal(trace=save(pack(head + b"0,1,1\n" * 100_000))).message
    assert "not a number" in refusal(trace=save(pack(head + b"0,1,1\n" * 999))).message


@pytest.mark.parametrize("layout", [{"lines": True}, {"indent": 1}, {}])
def test_a_title_above_json(save, layout):
    text = pd.DataFrame([row(0), row(1, 20)]).to_json(orient="records", **layout)
    assert rows(build(trace=save(f"Export, May\r\n\r\n{text}"))) == [(0, 10, 5), (1, 20, 5)]


def test_lines_of_json_count_its_title_and_a_cut_row_is_no_title(save):
    text = pd.DataFrame([row(0), row(1, -20)]).to_json(orient="records", lines=True)
    assert "line 4," in str(refusal(trace=save(f"Export\n\n{text}")))
    assert refusal(trace=save(text.replace("-", "")[5:]))


@pytest.mark.parametrize("key", ["caf\xe9", "cafe\u0301"])
def test_an_accent_is_one_however_it_is_stored(save, key):
    trace = save(f"{HEADER},class\n0,1,1,cafe\u0301\n1,1,1,caf\xe9\n")
    workload = build(trace=trace, classes={key: {"priority": 3}})
    assert (workload.class_names, workload.priority.tolist()) == (("caf\xe9",), [3, 3])
    assert "not valid UTF-8" in refusal(trace=trace, classes={"caf\udce9": {}}).message


@pytest.mark.parametrize("other", ["Chat", "chat.", "\uff43hat", "code"])
def test_classes_that_look_like_one_are_pointed_out(save, other):
    workload = build(trace=save(f"{HEADER},class\n0,1,1,chat\n1,1,1,{other}\n"))
    assert workload.class_names == ("chat", other)
    assert any("count as two classes" in note for note in workload.notes) == (other != "code")


def test_a_table_can_be_read_without_a_column_of_counts(save):
    with open_table(save("a,b\nx,1\n,\ny,2\n"), lambda names: "a" in names) as table:
        (chunk,) = table.chunks(Wanted({"a"}, set(), ""))
    assert chunk.cells["a"].tolist() == ["x", "y"]


def test_only_json_lines_may_be_huge(save, monkeypatch):
    monkeypatch.setattr("simkit.workloads.traces.tables.records.MAX_JSON_CHARS", 100)
    frame = pd.DataFrame([row(i) for i in range(9)])
    assert len(build(trace=save(frame.to_json(orient="records", lines=True)))) == 9
    for indent in (0, 1):
        assert (
            "only JSON Lines" in refusal(trace=save(frame.to_json(orient="records", indent=indent))).message
        )
