"""Reading what runs have done. Clients and workers both use it, and it writes nothing."""
