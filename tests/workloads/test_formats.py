import gzip
import json

import pandas as pd
import pytest

from tests.workloads.helpers import build, refusal, row, rows

OWN = [row(0.5, 1000, 7), row(2.25, 20, 3), row(4.0, 30, 2)]
OWN_ROWS = [(0.5, 1000, 7), (2.25, 20, 3), (4.0, 30, 2)]
FRAME = pd.DataFrame(OWN)


def mooncake(timestamp, input_length, hash_ids, **others):
    return {
        "timestamp": timestamp,
        "input_length": input_length,
        "output_length": 5,
        "hash_ids": hash_ids,
        **others,
    }


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(index=False).encode(),
        FRAME.to_csv(sep="\t").encode(),
        FRAME.to_json(orient="records", lines=True).encode(),
        FRAME.to_json(orient="records", indent=2).encode(),
        FRAME.to_json().encode(),
        json.dumps(FRAME.to_dict("list")).encode(),
        json.dumps({"version": 1, "steps": [{"n": 1}], "requests": OWN}).encode(),
        FRAME.to_parquet(),
    ],
    ids=["csv", "tsv", "jsonl", "json", "indexed columns", "columns", "wrapped", "parquet"],
)
def test_containers_are_recognised_by_content(save, small_chunks, content, pack):
    assert rows(build(trace=save(pack(content)))) == OWN_ROWS


@pytest.mark.parametrize(
    ("content", "arrival_s"),
    [
        (
            "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
            "2023-11-16 23:59:59.5000001,10,5\r\n2023-11-17 00:00:01.0000000,10,5",
            [0, 1.4999999],
        ),
        (
            "TIMESTAMP,ContextTokens,GeneratedTokens\n"
            "2024-05-12 00:00:00+00:00,10,5\n2024-05-12 00:00:00.001163+00:00,10,5\n",
            [0, 0.001163],
        ),
        ("arrived_at,num_prefill_tokens,num_decode_tokens\n0.25,10,5\n4.5,10,5\n", [0.25, 4.5]),
        ("request_id,arrival_timestamp,prompt_size,token_size\n0,1,10,5\n1,3,10,5\n", [1, 3]),
        ([mooncake(250, 10, [1]), mooncake(1500, 10, [1])], [0.25, 1.5]),
        (
            [{"input_toks": 10, "output_toks": 5, "arrival_time_ns": n} for n in (15 * 10**8, 2 * 10**9)],
            [1.5, 2],
        ),
        ("arrival_ms,prompt_tokens,output_tokens\n250,10,5\n1500,10,5\n", [0.25, 1.5]),
        ("arrival_s,prompt_tokens,output_tokens\n1700000000.5,10,5\n1700000002,10,5\n", [0, 1.5]),
    ],
    ids=["azure 2023", "azure 2024", "vidur", "splitwise", "mooncake", "llmservingsim", "ms", "epoch"],
)
def test_each_format_has_its_time_unit(save, content, arrival_s):
    assert rows(build(trace=save(content))) == [(each, 10, 5) for each in arrival_s]


BURSTGPT = """\
Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type
5,s1,2,ChatGPT,472,18,490,Conversation log
45,,1,GPT-4,1087,0,1087,API log
118,,3,GPT-4,417,276,693,API log
120,s1,3,ChatGPT,600,20,620,Conversation log
"""


def test_burstgpt_reports_failures_and_its_two_models(save):
    workload = build(trace=save(BURSTGPT))
    assert rows(workload) == [(5, 472, 18), (118, 417, 276), (120, 600, 20)]
    assert workload.session_id.tolist() == [0, -1, 0]
    assert "Skipped 1 of 4 rows" in workload.notes[0]
    assert "where: {Model: VALUE}" in workload.notes[1]


def test_where_selects_by_value(save, small_chunks):
    path = save(BURSTGPT)
    assert rows(build(trace=path, where={"model": "gpt-4"})) == [(118, 417, 276)]
    both = {"Model": ["GPT-4", "ChatGPT"], "Elapsed time": 3}
    assert rows(build(trace=path, where=both)) == [(118, 417, 276), (120, 600, 20)]
    error = refusal(trace=path, where={"Model": "GPT-5"})
    assert error.key == ("where",)
    assert "'ChatGPT', 'GPT-4'" in error.message
    assert refusal(trace=path, where={"Modle": "GPT-4"}).key == ("where", "Modle")


def test_bailian_has_seconds_small_blocks_and_chained_sessions(save, small_chunks):
    chats = [(10, -1), (11, -1), (12, 10), (13, 12), (14, 11)]
    records = [mooncake(i + 0.5, 20, [1, 2], chat_id=c, parent_chat_id=p) for i, (c, p) in enumerate(chats)]
    workload = build(trace=save(records))
    assert workload.arrival_s.tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert workload.hash_block_size == 16
    first, second, *later = workload.session_id.tolist()
    assert first != second
    assert later == [first, first, second]


@pytest.mark.parametrize("as_parquet", [False, True])
def test_aiperf_results_keep_nanoseconds_and_skip_cancelled_rows(save, as_parquet):
    def record(ns, prompt):
        metrics = {"input_sequence_length": {"value": prompt}, "output_sequence_length": {"value": 5}}
        return {"metadata": {"timestamp_ns": 1759522419154829652 + ns}, "metrics": metrics, "error": None}

    records = [record(0, 1) | {"metrics": None, "error": {"code": 499}}, record(8, 20), record(7, 10)]
    workload = build(trace=save(pd.DataFrame(records).to_parquet() if as_parquet else records))
    assert rows(workload) == [(0, 10, 5), (1e-9, 20, 5)]
    assert "1 failed or were cancelled" in workload.notes[0]


VLLM = {
    "date": "20250101-101010",
    "completed": 2,
    "total_input_tokens": 40,
    "input_lens": [10, 20, 30],
    "output_lens": [5, 0, 7],
    "start_times": [5000.25, 5001.5, 5002.75],
    "itls": [[0.1], [], [0.2]],
    "errors": ["", "Connection reset", ""],
}


def test_vllm_bench_serve(save):
    assert rows(build(trace=save([VLLM]))) == [(0, 10, 5), (2.5, 30, 7)]
    appended = save([VLLM, VLLM | {"date": "20250102-101010", "input_lens": [1, 2, 3]}])
    assert "where: {date: VALUE}" in build(trace=appended).notes[-1]
    assert rows(build(trace=appended, where={"date": "20250102-101010"})) == [(0, 1, 5), (2.5, 3, 7)]
    assert "--save-detailed" in refusal(trace=save([{"completed": 2, "total_input_tokens": 40}])).message
    assert "start_times" in refusal(trace=save([VLLM | {"start_times": [1.0]}])).message


def test_failed_rows_of_any_format_are_skipped(save):
    lines = ["0,10,5,200", "1,,,500", "2,10,1,Cancelled", "3,0,5,ok", "4,10,5,completed"]
    workload = build(trace=save("\n".join(["arrival_s,prompt_tokens,output_tokens,Status", *lines])))
    assert workload.arrival_s.tolist() == [0, 4]
    assert "Skipped 3 of 5 rows" in workload.notes[0]


COLUMNS = {"arrival": "when", "prompt_tokens": "In", "output_tokens": "Out"}


def test_another_table_is_mapped_and_its_unit_is_asked_for(save):
    path = save("Export\nwhen,in,out,tier\n1500,10,5,gold\n250,20,6,free\n")
    assert "'when', 'in', 'out', 'tier'" in refusal(trace=path).message
    assert "Set `time_unit`" in refusal(trace=path, columns=COLUMNS).message
    workload = build(trace=path, columns=COLUMNS | {"class": "tier"}, time_unit="ms")
    assert rows(workload) == [(0.25, 20, 6), (1.5, 10, 5)]
    assert [workload.class_names[index] for index in workload.class_index] == ["free", "gold"]
    error = refusal(trace=path, columns=COLUMNS | {"arrival": "wen"})
    assert error.key == ("columns", "arrival")
    assert "Did you mean 'when'?" in error.message


@pytest.mark.parametrize("name", ["t_ms", "startMs", "Time (milliseconds)"])
def test_a_unit_in_the_header_settles_it(save, name):
    workload = build(trace=save(f"{name},in,out\n1500,10,5\n"), columns=COLUMNS | {"arrival": name})
    assert rows(workload) == [(1.5, 10, 5)]


def test_a_spreadsheets_serial_dates(save):
    path = save("TIMESTAMP,ContextTokens,GeneratedTokens\n45246.75,10,5\n45247,10,5\n")
    assert "Set `time_unit`" in refusal(trace=path).message
    assert rows(build(trace=path, time_unit="d")) == [(0, 10, 5), (6 * 3600, 10, 5)]


def test_nested_keys_are_mapped_with_dots(save):
    path = save([{"at": "2024-05-12T10:00:00Z", "usage": {"in": 10, "out": 5}}])
    columns = {"arrival": "at", "prompt_tokens": "usage.in", "output_tokens": "usage.out"}
    assert rows(build(trace=path, columns=columns)) == [(0, 10, 5)]


@pytest.mark.parametrize(
    ("content", "unit"),
    [
        ("timestamp,prompt_tokens,output_tokens\n1700000000000,10,5\n1700000001500,10,5\n", "ms"),
        ("arrival_s,prompt_tokens,output_tokens\n1700000000000,10,5\n1700000001500,10,5\n", "ms"),
        ([mooncake(1700000000, 10, [1]), mooncake(1700000001.5, 10, [1])], "s"),
    ],
)
def test_epoch_stamps_in_an_unexpected_unit_are_asked_about(save, content, unit):
    path = save(content)
    assert f"epoch stamps in {unit}." in refusal(trace=path).message
    assert build(trace=path, time_unit=unit).arrival_s.tolist() == [0, 1.5]


def test_a_column_can_be_ignored(save):
    path = save("arrival_s,prompt_tokens,output_tokens,priority\n0,10,5,high\n")
    assert "column priority" in refusal(trace=path).place
    assert build(trace=path, columns={"priority": ""}).priority is None


def test_an_optional_key_may_first_appear_late(save, small_chunks):
    workload = build(trace=save([row(0), row(1), row(2), row(3, priority=4, max_tokens=9, deadline_ms=50)]))
    assert workload.priority.tolist() == [0, 0, 0, 4]
    assert workload.max_tokens.tolist() == [5, 5, 5, 9]
    assert workload.deadline_ms == pytest.approx([float("nan")] * 3 + [50], nan_ok=True)


def test_parquet_dates_and_durations(save):
    gaps = pd.to_timedelta([500, 2250, 4000], unit="ms")
    assert rows(build(trace=save(FRAME.assign(arrival_s=gaps).to_parquet()))) == OWN_ROWS
    dated = FRAME.assign(arrival_s=pd.Timestamp("2024-05-12", tz="Europe/Paris") + gaps)
    assert build(trace=save(dated.to_parquet())).arrival_s.tolist() == [0, 1.75, 3.5]


@pytest.mark.parametrize("bit", [32, 53, 63, 100])
@pytest.mark.parametrize("container", ["inline", "jsonl", "csv", "parquet"])
def test_hash_ids_that_differ_in_one_high_or_low_bit_stay_distinct(save, bit, container):
    ids = [1, 2**bit + 1, 2**bit, 2**bit + 1]
    records = [row(i, 16, hash_ids=[each]) for i, each in enumerate(ids)]
    if container == "inline":
        workload = build(requests=records)
    elif container == "parquet":
        import pyarrow as pa

        kind = pd.ArrowDtype(pa.list_(pa.uint64() if bit < 64 else pa.decimal128(38)))
        hash_ids = pd.Series([[each] for each in ids], dtype=kind)
        workload = build(trace=save(pd.DataFrame(records).assign(hash_ids=hash_ids).to_parquet()))
    else:
        workload = build(trace=save(records if container == "jsonl" else pd.DataFrame(records).to_csv()))
    a, b, c, d = map(tuple, workload.hash_ids)
    assert len({a, b, c}) == 3
    assert b == d


@pytest.mark.parametrize("spelled", ['"[7, 8]"', "[7 8]", "7|8", "7 8.0", '"[np.int64(7), np.int64(8)]"'])
def test_hash_ids_in_a_cell(save, spelled):
    header = "arrival_s,prompt_tokens,output_tokens,hash_ids"
    workload = build(trace=save(f'{header}\n0,20,5,"[7,8]"\n1,20,5,{spelled}\n2,20,5,\n3,20,5,7 ab12\n'))
    first, second, third, fourth = workload.hash_ids
    assert first == second
    assert third is None
    assert fourth[0] == first[0]
    assert fourth[1] != first[1]


@pytest.mark.parametrize("bad", [1e19, 1.5, [1], True, "1.23457E+18", "..."])
def test_inexact_hash_ids_are_refused(save, bad):
    assert "exact hash id" in refusal(trace=save([row(0, 20, hash_ids=[1, bad])])).message


def test_a_block_size_that_contradicts_the_ids_is_refused(save):
    path = save([mooncake(0, 10, [1]), mooncake(1, 655, [46, 47])])
    assert build(trace=path).hash_block_size == 512
    error = refusal(trace=path, hash_block_size=256)
    assert error.place == f"{path}, line 2, column hash_ids"
    assert "hash_block_size: 512" in error.message
    assert refusal(requests=[row(0, 64, hash_ids=[1, 2])]).key == ("requests", 0, "hash_ids")


def test_an_edited_file_is_read_again(save):
    path = save(OWN)
    assert len(build(trace=path)) == 3
    path.write_text(json.dumps(OWN[:1]))
    assert len(build(trace=path)) == 1
