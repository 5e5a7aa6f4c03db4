"""One replica: its books, the step that a policy fills, and the loop.

On `Request` and `Step`, a leading underscore means "hidden from policies". The engine and the KV cache share
those attributes freely.
"""
