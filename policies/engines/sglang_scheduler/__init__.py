"""The parts of SGLang's scheduler. Its options are in `sglang.py`."""
