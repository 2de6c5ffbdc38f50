"""Generating text with a model that was compiled with `kv_cache`. It needs the extra `generate`."""
