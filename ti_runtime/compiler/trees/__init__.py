"""Lowers sparse and quantized fields to pools, masks, lists and words, all of them ordinary buffers."""
