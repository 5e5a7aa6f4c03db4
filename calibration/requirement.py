"""Torch is optional, so whatever needs it asks here before importing it."""

from simkit.core.errors import InputError

OLDEST_TORCH = (2, 11)


def require_torch() -> None:
    oldest = ".".join(map(str, OLDEST_TORCH))
    mend = f"Run `pip install 'torch>={oldest}'`, or install simkit with its `calibrate` extra."
    try:
        import torch
    except (ImportError, OSError) as error:
        raise InputError(f"running kernels needs torch, which cannot be imported ({error}). {mend}") from None
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < OLDEST_TORCH:
        raise InputError(f"torch {torch.__version__} is too old. {mend}")
