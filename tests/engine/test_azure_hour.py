import simkit


def test_all_four_policies_replay_the_azure_hour(shared_data):
    experiment = {
        "model": "llama-3.1-8b",
        "hardware": "h100-sxm",
        "workload": {"trace": shared_data / "traces/azure/AzureLLMInferenceTrace_conv.csv"},
        "policies": {kind: {"kind": kind} for kind in ("static", "dynamic", "continuous", "chunked_prefill")},
    }
    summary = simkit.run(experiment).summary
    assert summary.completed.tolist() == [19_366] * 4
    assert summary.total_input_tokens.tolist() == [22_361_870] * 4
    assert summary.total_output_tokens.tolist() == [4_088_665] * 4
