"""Durable steps beside other engines. They sync each write, so ratios use our synced figure."""
