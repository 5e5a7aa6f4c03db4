import pytest

from simkit.core.deployment import Deployment
from simkit.cost_models.graphs import padded


@pytest.mark.parametrize(
    ("seqs", "budget", "sizes"),
    [
        (1, 2048, (1, 2)),
        (13, 2048, (1, 2, 4, 8, 13, 16, 24)),
        (256, 20, (1, 2, 4, 8, 16)),
    ],
)
def test_captured_sizes(seqs, budget, sizes):
    assert Deployment(max_num_seqs=seqs, max_num_batched_tokens=budget).graph_sizes == sizes


def test_padding_up_to_the_largest_graph():
    sizes = Deployment(max_num_seqs=1024, max_num_batched_tokens=8192).graph_sizes
    expected = {0: 0, 1: 1, 3: 4, 9: 16, 248: 248, 249: 256, 257: 272, 500: 512, 513: 513}
    assert {tokens: padded(tokens, sizes) for tokens in expected} == expected
