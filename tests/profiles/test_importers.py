import pandas as pd
import pytest

from simkit.calibration.fit import fit_profile
from simkit.calibration.fit.kernels import predict
from simkit.calibration.importers.aiconfigurator import import_aiconfigurator
from simkit.calibration.importers.borrowing import with_tuned_fp8
from simkit.calibration.importers.llmservingsim import import_llmservingsim
from simkit.calibration.importers.shipped import gather
from simkit.calibration.samples import AllReduce, Decode, Elementwise, Heads, Matmul, Mixed, Prefill
from simkit.core.errors import InputError
from simkit.core.specs.presets import MODELS
from simkit.cost_models.profile.shipped import shipped_profile


def timings(samples):
    return {sample.kernel: sample.median_s for sample in samples}


def test_llmservingsim_rows_get_one_ranks_shapes_and_seconds(tmp_path):
    (tmp_path / "dense.csv").write_text("layer,tokens,time_us\ngate_up_proj,8,250\nact_fn,8,3\nqk_norm,8,2\n")
    (tmp_path / "attention.csv").write_text(
        "prefill_chunk,kv_prefill,n_decode,kv_decode,time_us\n0,0,4,512,20\n64,128,0,0,14\n64,128,4,512,50\n"
    )
    # Summed over three calls: its even step takes 60 where attention.csv has 20.
    (tmp_path / "skew.csv").write_text("n,nb,pc,kp,kvs,kv_big,t_max_us,t_skew_us\n4,1,0,0,128,512,60,45\n")
    heads = Heads(16, 4, 128, "bf16", "bf16")
    prefill, decode = Prefill(heads, 64, 128), Decode(heads, 4, 2052, 513)
    assert timings(import_llmservingsim(tmp_path, MODELS["llama-3.1-8b"], tp=2)) == pytest.approx(
        {
            Matmul(8, 14336, 4096, "bf16"): 250e-6,
            Elementwise("activation", 8, 7168, "bf16"): 3e-6,
            decode: 20e-6,
            prefill: 14e-6,
            Mixed(prefill, decode): 50e-6,
            Decode(heads, 4, 513 + 3 * 129, 513): 15e-6,
        }
    )


def test_aiconfigurator_messages_are_elements_and_times_milliseconds(tmp_path):
    path = tmp_path / "custom_allreduce_perf.parquet"
    shared = {"allreduce_dtype": "bfloat16", "num_gpus": 4, "message_size": 1024}
    pd.DataFrame({**shared, "backend": ["vllm_graph", "vllm_eager"], "latency": [0.005, 0.03]}).to_parquet(
        path
    )
    assert timings(import_aiconfigurator(path)) == pytest.approx({AllReduce(2048, 4): 5e-6})


def test_aiconfigurator_decodes_attend_to_their_past_and_skip_windows(tmp_path):
    path = tmp_path / "generation_attention_perf.txt"
    path.write_text(
        "batch_size,isl,step,num_heads,num_key_value_heads,head_dim,attn_dtype,kv_cache_dtype,window_size,latency\n"
        "8,1,1023,16,2,128,bfloat16,fp8,0,0.02\n8,1,1023,16,2,128,bfloat16,fp8,128,0.01\n"
    )
    expected = {Decode(Heads(16, 2, 128, "bf16", "fp8"), 8, 8192, 1024): 20e-6}
    assert timings(import_aiconfigurator(path)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gemm_dtype,m,n,k\nfp8,1,2,3\n", "lacks the column 'latency'"),
        ("gemm_dtype,m,n,k,latency\nfp8,1,2,3,0\n", "above 0"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    (tmp_path / "gemm_perf.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        import_aiconfigurator(tmp_path / "gemm_perf.csv")


def test_a_shipped_profile_is_what_its_tables_give(shared_data):
    samples = gather("rtx-4090", shared_data / "gpu-kernels")
    fitted, shipped = fit_profile(samples), shipped_profile("rtx-4090")
    kernels = [sample.kernel for sample in samples.samples[::20]]
    assert [predict(shipped, k) for k in kernels] == pytest.approx(
        [predict(fitted, k) for k in kernels], rel=0.005
    )


def test_the_rule_for_fp8_holds_on_the_other_gpu_with_tables_of_three_types():
    measured = shipped_profile("rtx-pro-6000")
    matmul = measured.kernels.matmul
    # An FP8 kernel that is no faster than bf16 for many rows, as in the B200's table.
    curve = matmul["bf16"].weight_s
    slow = curve.model_copy(update={"y": (matmul["fp8"].weight_s(1), *curve.y[1:])})
    table = {**matmul, "fp8": matmul["fp8"].model_copy(update={"weight_s": slow})}
    spoilt = measured.model_copy(update={"kernels": measured.kernels.model_copy(update={"matmul": table})})
    derived = with_tuned_fp8(spoilt).kernels.matmul["fp8"]
    for rows in (1, 1024, 8192):
        assert derived.time_s(rows, 8192, 8192) == pytest.approx(
            matmul["fp8"].time_s(rows, 8192, 8192), rel=0.1
        )
