import pytest
import torch

from simkit.calibration.execution.cache import KVCache
from simkit.calibration.execution.decoder import Decoder
from simkit.calibration.kernels import attention
from simkit.calibration.kernels.batch import Batch
from simkit.core.cost import Work
from tests.calibration.machines import FLASH, attending, flash_on_cpu, tiny_rank
from tests.models import Mixture

LENGTHS = (150, 7, 33)


class Session:
    """Feeds fixed texts to a decoder, and keeps the logits that follow each position where a step ended."""

    def __init__(self, decoder):
        self.decoder, self.cache = decoder, KVCache(decoder.rank)
        generator = torch.Generator().manual_seed(1)
        self.texts = [torch.randint(128, (length,), generator=generator).tolist() for length in LENGTHS]
        self.done = [0] * len(LENGTHS)
        self.logits = {}

    def step(self, chunks, decodes=()):
        counts = [*chunks.items(), *((request, 1) for request in decodes)]
        works = [Work(request, self.done[request], count) for request, count in counts]
        spans = self.cache.place(works)
        tokens = [token for w in works for token in self.texts[w.request_id][w.context :][: w.num_tokens]]
        windows = list(set(self.decoder.rank.windows))
        batch = Batch(spans[: len(chunks)], spans[len(chunks) :], tokens, windows, torch.device("cpu"))
        for work, logits in zip(works, self.decoder.logits(batch, self.cache.layers), strict=True):
            self.done[work.request_id] += work.num_tokens
            self.logits[work.request_id, self.done[work.request_id]] = logits.float()


def served(decoder):
    """Chunks, whole prompts and decodes in shared steps. The first request outgrows its rows twice."""
    session = Session(decoder)
    session.step({0: 5, 1: 4})
    session.step({0: 70, 2: 30}, [1])
    session.step({0: 1}, [2, 1])
    session.step({}, [1, 2])
    session.cache.release(1)
    session.step({0: 72}, [2])
    session.step({}, [0])
    session.step({}, [0])
    assert session.done == list(LENGTHS)
    return session


def alone_and_unchunked(decoder, request, length):
    session = Session(decoder)
    session.step({request: length})
    return session.logits[request, length]


def using(decoder, attend):
    rank = attending(decoder.rank, attend)
    torch.manual_seed(0)
    return Decoder(rank)


WINDOWED = {"sliding_window": 12, "num_window_layers": 2}


@pytest.mark.parametrize("changes", [{}, WINDOWED, {"gated_mlp": False, "num_kv_heads": 4}], ids=str)
@pytest.mark.parametrize("attend", [attention.per_sequence, attention.padded])
def test_logits_are_the_same_chunked_unchunked_batched_and_alone(changes, attend):
    reference = Decoder(tiny_rank(**changes))
    for (request, length), logits in served(using(reference, attend)).logits.items():
        torch.testing.assert_close(logits, alone_and_unchunked(reference, request, length), atol=1e-4, rtol=0)


@pytest.mark.parametrize("changes", [{}, WINDOWED], ids=str)
@pytest.mark.parametrize("attend", [FLASH, attention.flash_operator])
def test_flash_calls_give_the_same_logits_under_the_operators_contract(changes, attend):
    types = dict.fromkeys(["dtype", "activation_dtype", "kv_cache_dtype"], "fp16")
    reference = Decoder(tiny_rank(**types, **changes))
    with flash_on_cpu():
        flashed = served(using(reference, attend)).logits
    torch.testing.assert_close(flashed, served(reference).logits, atol=0.02, rtol=0)


def copy_weights(peer, decoder):
    def fill(weight, *linears):
        weight.copy_(torch.cat([linear.weight for linear in linears]).T)

    decoder.embedding.copy_(peer.model.embed_tokens.weight)
    decoder.final_norm.copy_(peer.model.norm.weight)
    fill(decoder.head, peer.lm_head)
    for layer, theirs in zip(decoder.layers, peer.model.layers, strict=True):
        attn, mlp, weights = theirs.self_attn, theirs.mlp, layer.weights
        layer.attention_norm.copy_(theirs.input_layernorm.weight)
        layer.mlp_norm.copy_(theirs.post_attention_layernorm.weight)
        fill(weights["qkv"], attn.q_proj, attn.k_proj, attn.v_proj)
        fill(weights["output"], attn.o_proj)
        if hasattr(attn, "q_norm"):
            layer.head_norms[:4], layer.head_norms[4:] = attn.q_norm.weight, attn.k_norm.weight
        if "router" in weights:
            fill(weights["router"], mlp.gate)
            weights["expert_up"].copy_(mlp.experts.gate_up_proj.mT)
            weights["expert_down"].copy_(mlp.experts.down_proj.mT)
        else:
            fill(weights["up"], mlp.gate_proj, mlp.up_proj)
            fill(weights["down"], mlp.down_proj)


@pytest.mark.parametrize(
    ("family", "settings", "changes"),
    [
        ("llama", {}, {}),
        ("qwen3", {}, {"qk_norm": True}),
        ("mistral", {"sliding_window": 12}, {"sliding_window": 12, "num_window_layers": 3}),
        ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}, {"experts": Mixture(3, 4, 2, 96)}),
    ],
)
@torch.no_grad()
def test_logits_equal_those_of_transformers(family, settings, changes):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(
        family,
        num_hidden_layers=3,
        hidden_size=64,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        intermediate_size=96,
        vocab_size=128,
        rms_norm_eps=1e-6,
        rope_parameters={"rope_type": "default", "rope_theta": 10_000.0},
        **settings,
    )
    peer = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in peer.parameters():
        # Large enough for attention to be far from uniform, and for each norm's weight to matter.
        weight.normal_(*((1, 0.2) if weight.ndim == 1 else (0, 0.15)))
    decoder = Decoder(tiny_rank(**changes))
    copy_weights(peer, decoder)
    session = served(decoder)
    expected = [peer(torch.tensor([text])).logits[0] for text in session.texts]
    for (request, length), logits in session.logits.items():
        torch.testing.assert_close(logits, expected[request][length - 1], atol=2e-4, rtol=0)


def test_each_layer_holds_the_weights_that_the_model_counts():
    rank = tiny_rank(experts=Mixture(2, 4, 2, 32, shared_intermediate_size=16))
    decoder = Decoder(rank)
    held = sum(weight.numel() for layer in decoder.layers for weight in layer.weights.values())
    attention_weights, dense, routed = 64 * (128 + 64), 3 * 64 * 96, 64 * (4 + 4 * 3 * 32 + 3 * 16)
    assert held == 3 * attention_weights + dense + 2 * routed
    assert all(logits.isfinite().all() for logits in served(decoder).logits.values())
