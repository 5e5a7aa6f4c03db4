"""A vision tower, from a config's `vision_config`."""

from math import prod

from simkit.core.specs.huggingface.fields import Fields
from simkit.core.specs.layers.vision import VisionTower

_DEPTH = ("depth", "num_hidden_layers", "vt_num_hidden_layers", "layers")
_WIDTH = ("embed_dim", "vt_hidden_size", "hidden_size", "width")
_GATED = ("pixtral", "gemma4_vision", "qwen2_5_vl", "glm4v", "glm4v_moe")


def read_vision_tower(config: Fields) -> VisionTower | None:
    """None if the config does not give its sizes."""
    tower = config.section("vision_config")
    if not (tower.find(*_DEPTH) and tower.find(*_WIDTH)):
        return None
    width = tower.count(*_WIDTH)
    kernel = tower.counts("merge_kernel_size")
    side = tower.count("spatial_merge_size", default=config.count("spatial_merge_size", default=1))
    mlp = round(width * tower.number("mlp_ratio", default=4.0))
    return VisionTower(
        depth=tower.count(*_DEPTH),
        width=width,
        attention_width=tower.count("qkv_hidden_size", default=width),
        intermediate_size=tower.count("intermediate_size", "vt_intermediate_size", default=mlp),
        is_gated=(tower.word("model_type") or config.word("model_type")) in _GATED,
        patches_per_token=prod(kernel) if kernel else side**2,
        num_projectors=1 + len(tower.items("deepstack_visual_indexes")),
    )
