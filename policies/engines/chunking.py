"""How TensorRT-LLM shares a step's budget among prompts. Each comes with the tokens that it wants."""

from collections.abc import Iterable

from simkit.core.state.request import Request

Chunk = tuple[Request, int]
Chunks = list[Chunk]


def whole(prompts: Iterable[Chunk], left: int, budget: int) -> Chunks:
    """Stops at the first that overflows. Only a recomputation that has outgrown the budget is cut."""
    chunks = []
    for request, wanted in prompts:
        may_be_cut = wanted > budget or request.is_running
        size = min(wanted, left) if may_be_cut or wanted <= left else 0
        chunks.append((request, size))
        if not size:
            break
        left -= size
    return chunks


def first_come(prompts: Iterable[Chunk], left: int, unit: int) -> Chunks:
    """What rounding leaves over can go to a later prompt that ends within it."""
    chunks = []
    for request, wanted in prompts:
        size = wanted if wanted <= left else left // unit * unit
        chunks.append((request, size))
        if not left and not request.is_running:
            break
        left -= size
    return chunks


def equal_progress(prompts: Iterable[Chunk], left: int, unit: int) -> Chunks:
    wanted = dict(prompts)
    sizes = dict.fromkeys(wanted, 0)
    rotation = list(sizes)
    while rotation:
        # Rounds in which everyone gets a whole unit are dealt at once.
        least = min(wanted[request] - sizes[request] for request in rotation)
        rounds = max(min(least, left // len(rotation)) // unit, 1)
        served = []
        for request in rotation:
            more = min(rounds * unit, wanted[request] - sizes[request])
            if more <= left:
                sizes[request] += more
                left -= more
                if sizes[request] < wanted[request]:
                    served.append(request)
        rotation = served
    return list(sizes.items())
