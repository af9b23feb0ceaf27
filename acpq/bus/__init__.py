"""The broker, as every role sees it. Nothing outside this package speaks to NATS.

A request that times out may still have taken effect, and requests are repeated until they are
answered, so every write here is either idempotent or fenced by compare-and-set.
"""
