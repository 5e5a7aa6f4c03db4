"""One replica: its books, the step that a policy fills, and the loop.

Attributes of `Request` that start with an underscore are the books. They are shared by this package and
the KV cache, and closed to policies.
"""
