import numpy as np
import pytest
import scipy.optimize

from simkit.calibration.fit import fit_profile
from simkit.calibration.fit.kernels import predict
from simkit.calibration.fit.plot import plot_fit
from simkit.calibration.fit.regression import Term, fit_curves
from simkit.calibration.samples import Decode, Heads, Matmul, Mixed, Prefill, Sample, Samples
from simkit.core.errors import InputError


def noisy(samples, sigma):
    rng = np.random.default_rng(1)
    timings = [Sample(s.kernel, s.median_s * rng.lognormal(0, sigma)) for s in samples.samples]
    return Samples(samples.header, timings)


def test_known_coefficients_are_recovered(toy_profile):
    kernels = toy_profile.kernels
    matmul = kernels.matmul["bf16"]
    assert matmul.call_s(1) == pytest.approx(5e-6, rel=0.01)
    assert 2 / matmul.weight_s(1) == pytest.approx(1e12, rel=0.002)
    assert 2 * 4096 / matmul.weight_s(4096) == pytest.approx(128e12, rel=0.002)
    assert kernels.prefill["bf16"].call_s == pytest.approx(8e-6, rel=0.01)
    assert 4 * 2**15 / kernels.prefill["bf16"].key_s(2**15) == pytest.approx(100e12, rel=0.002)
    assert 4 / kernels.decode["bf16"].key_s(64) == pytest.approx(1e12, rel=0.002)
    assert kernels.decode["bf16"].call_s(800) == pytest.approx(50e-6, rel=0.01)
    assert kernels.host(100) == pytest.approx(1.2e-3, rel=0.002)
    assert kernels.all_reduce[2](10**9) == pytest.approx(0.01, rel=0.005)


def test_the_fit_carries_over_to_other_shapes(toy, toy_profile):
    heads = Heads(12, 4, 64, "bf16", "bf16")
    prefill, decode = Prefill(heads, 700, 3000), Decode(heads, 50, 70_000, 3000)
    for kernel in (
        Matmul(77, 5120, 3000, "bf16"),
        Matmul(9000, 800, 9000, "bf16"),
        prefill,
        decode,
        Mixed(prefill, decode),
    ):
        assert predict(toy_profile, kernel) == pytest.approx(toy.seconds(kernel), rel=0.01)


def test_prompts_without_context_still_give_the_cost_of_context(toy):
    def seconds(kernel):
        return toy.seconds(kernel) + 10e-9 * (kernel.context + kernel.chunk)

    samples = toy.samples()
    shapes = [Heads(count, 4, 128, "bf16", "bf16") for count in (4, 16, 64)]
    prompts = [Prefill(heads, 2**power, 0) for heads in shapes for power in range(4, 14)]
    others = [s for s in samples.samples if isinstance(s.kernel, Matmul | Decode)]
    profile = fit_profile(Samples(samples.header, [*others, *(Sample(k, seconds(k)) for k in prompts)]))
    chunk = Prefill(shapes[1], 256, 16_000)
    assert predict(profile, chunk) == pytest.approx(seconds(chunk), rel=0.01)


def test_decodes_that_a_chunk_does_not_slow_cost_by_kv_heads(toy):
    def apart(kernel):
        return toy.seconds(kernel.prefill) + toy.seconds(kernel.decode)

    samples = toy.samples()
    timings = [
        Sample(s.kernel, apart(s.kernel)) if isinstance(s.kernel, Mixed) else s for s in samples.samples
    ]
    heads = Heads(64, 4, 128, "bf16", "bf16")
    step = Mixed(Prefill(heads, 64, 0), Decode(heads, 32, 200_000, 9000))
    assert predict(fit_profile(Samples(samples.header, timings)), step) == pytest.approx(
        apart(step), rel=0.05
    )


def test_noise_shows_in_the_held_out_error_and_averages_out(toy):
    profile = fit_profile(noisy(toy.samples(), 0.05))
    error = profile.errors["matmul bf16"]
    assert (error.samples, error.held_out) == (65, 13)
    # The mean absolute value of a normal variable is 0.8 sigma.
    assert 0.02 < error.mean_absolute < 0.1
    ratios = [predict(profile, kernel) / seconds for kernel, seconds in toy.samples().timed(Matmul)]
    assert np.mean(ratios) == pytest.approx(1, abs=0.02)


def test_one_disturbed_sample_moves_the_fit_little(toy):
    samples = toy.samples()
    kernel = Decode(Heads(32, 8, 128, "bf16", "bf16"), 64, 64 * 512, 512)
    timings = [Sample(s.kernel, s.median_s * (5 if s.kernel == kernel else 1)) for s in samples.samples]
    assert timings != samples.samples
    assert predict(fit_profile(Samples(samples.header, timings)), kernel) < 1.15 * toy.seconds(kernel)


def test_timings_that_fall_give_a_fit_that_does_not(toy):
    profile = fit_profile(noisy(toy.samples(), 0.5))
    times = [predict(profile, Matmul(m, 4096, 4096, "bf16")) for m in range(1, 9000, 7)]
    assert times == sorted(times)


def test_a_term_that_no_sample_has_gets_no_time_whatever_the_solver_rounds_to(monkeypatch):
    exact = scipy.optimize.nnls
    monkeypatch.setattr(scipy.optimize, "nnls", lambda *args, **kw: (exact(*args, **kw)[0] + 1e-14, 0))
    sizes = np.arange(1.0, 20)
    unused, rate = fit_curves(3 * sizes, [Term(0.0), Term(sizes, is_main=True)])
    assert (unused(1), rate(1)) == (0, 3)


def test_a_cpu_pays_for_each_chunk(toy, toy_profile):
    heads = Heads(32, 8, 128, "bf16", "bf16")
    one, ten = Prefill(heads, 16, 0), Prefill(heads, 16, 0, batch=10)
    assert predict(fit_profile(toy.samples("cpu")), ten) == pytest.approx(10 * toy.seconds(one), rel=0.01)
    assert predict(toy_profile, ten) < 1.1 * toy.seconds(one)


def test_calls_of_several_chunks_tell_a_calls_cost_from_a_chunks(toy):
    samples = toy.samples("cpu")
    batches = [
        Sample(Prefill(kernel.heads, kernel.chunk, kernel.context, 4), 6e-6 + 4 * (seconds - 6e-6))
        for kernel, seconds in samples.timed(Prefill)
    ]
    cost = fit_profile(Samples(samples.header, samples.samples + batches)).kernels.prefill["bf16"]
    assert (cost.call_s, cost.chunk_s(1)) == pytest.approx((6e-6, 2e-6), rel=0.01)


def test_repeats_of_a_held_out_shape_are_held_out_too(toy):
    samples = noisy(toy.samples(), 0.2)
    once = fit_profile(samples).errors["sampler"]
    thrice = fit_profile(Samples(samples.header, samples.samples * 3)).errors["sampler"]
    assert thrice.mean_absolute == pytest.approx(once.mean_absolute, abs=0.002)
    assert once.mean_absolute > 0.02


def test_three_samples_are_enough_and_the_rest_is_said_to_be_derived(toy):
    samples = toy.samples()
    few = [Sample(*samples.timed(kind)[0]) for kind in (Matmul, Prefill, Decode)]
    profile = fit_profile(Samples(samples.header, [*few, Sample(Matmul(10**6, 8, 8, "bf16"), None)]))
    for sample in few:
        assert predict(profile, sample.kernel) == pytest.approx(sample.median_s, rel=0.002)
    assert profile.errors == {}
    assert profile.measured_range.num_tokens == 1
    assert "sampler" in profile.notes[0]
    assert "1 of 4 points" in profile.notes[1]


def test_a_fit_without_attention_is_refused(toy):
    samples = toy.samples()
    with pytest.raises(InputError, match="needs prefill samples"):
        fit_profile(Samples(samples.header, [s for s in samples.samples if isinstance(s.kernel, Matmul)]))


def test_the_plot_has_each_samples_error_against_its_time(toy, toy_profile, tmp_path, drawn_points):
    samples = toy.samples()
    # The profile fits the toy, so it is a fifth short of samples that take a quarter longer.
    slower = [Sample(sample.kernel, 1.25 * sample.median_s) for sample in samples.samples[:70]]
    plot_fit(toy_profile, Samples(samples.header, slower), tmp_path / "fit.png")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    times, errors = zip(*(point for panel in drawn_points for point in panel if point[1]), strict=True)
    assert sorted(times) == sorted(sample.median_s for sample in slower)
    assert errors == pytest.approx([-0.2] * 70, abs=0.03)
