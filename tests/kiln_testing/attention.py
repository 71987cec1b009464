"""Attention with all its options, in float64, from the formulas of its message."""

import math

import numpy as np


def relative_rows(distances, rows, buckets, max_distance=None):
    """`distances` are query - key. Near the edge of a bucket, FP32 may choose another."""
    size = np.abs(distances)
    exact = rows // 4
    if buckets != "CLAMPED":
        growth = np.log(np.maximum(size, exact) / exact)
    if buckets == "T5":
        wide = exact + growth / math.log(max_distance / exact) * (rows // 2 - exact)
        within = np.where(size < exact, size, np.minimum(wide, rows // 2 - 1)).astype(int)
        return within + (distances < 0) * (rows // 2)
    if buckets == "DEBERTA":
        wide = exact + np.ceil(growth / math.log((max_distance - 1) / exact) * (exact - 1))
        distances = np.where(size <= exact, distances, np.sign(distances) * wide).astype(int)
    return np.clip(distances + rows // 2, 0, rows - 1)


def rotated(x, start=0, theta=10000, interleaved=False, stretch=1):
    """x is [..., length, head size]. A pair is a complex number."""
    pairs = x.shape[-1] // 2
    angles = (
        np.outer(start + np.arange(x.shape[-2]), theta ** (-np.arange(pairs) / pairs)) / stretch
    )
    first, second = (np.s_[::2], np.s_[1::2]) if interleaved else (np.s_[:pairs], np.s_[pairs:])
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    y = np.empty_like(x)
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


def attend(options, tensors, start=0):
    """`options` has the op's attributes, and `tensors` its unpacked inputs and weights."""
    heads = options["n_heads"]
    size = tensors["query"].shape[-1] // heads

    def split(x, count):
        return np.float64(x).reshape(*x.shape[:-1], count, size).swapaxes(-3, -2)

    kv_heads = options.get("n_kv_heads", heads)
    parts = {"query": split(tensors["query"], heads)}
    for name in ("key", "value"):
        parts[name] = split(tensors[name], kv_heads).repeat(heads // kv_heads, 1)
    for name in ("query", "key"):
        if f"{name}_norm" in tensors:
            squares = np.mean(parts[name] ** 2, -1, keepdims=True)
            parts[name] *= tensors[f"{name}_norm"] / np.sqrt(
                squares + options.get("norm_epsilon", 1e-5)
            )
        if "rotary" in options:
            parts[name] = rotated(parts[name], start, **options["rotary"])
    query, key, value = parts.values()

    distances = np.arange(query.shape[2])[:, None] - np.arange(key.shape[2])

    def by_distance(name):
        return relative_rows(distances, len(tensors[name]), **options["relative"])

    scores = query @ key.swapaxes(2, 3)
    at_query, at_key = np.indices(distances.shape)
    for name, part, at in [("relative_key", query, at_query), ("relative_query", key, at_key)]:
        if name in tensors:
            scores += (part @ split(tensors[name], heads).swapaxes(1, 2))[
                ..., at, by_distance(name)
            ]
    scores *= options.get("scale", size**-0.5)
    if "relative_bias" in tensors:
        scores += tensors["relative_bias"].T[:, by_distance("relative_bias")]
    scores += np.float64(tensors.get("attn_bias", 0))

    hidden = np.abs(distances) > options.get("window", np.inf)
    hidden = hidden | (options.get("causal", False) & (distances < 0))
    if "mask_pad" in tensors:
        hidden = hidden | tensors["mask_pad"][:, None, None]
        if options.get("mask_queries"):
            hidden = hidden | tensors["mask_pad"][:, None, : query.shape[2], None]
    min_float = options.get("min_float", -1e4)
    scores = np.where(hidden, max(min_float, -1e300), scores)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    if np.isinf(min_float):
        weights *= ~hidden
    return (weights @ value).swapaxes(1, 2).reshape(tensors["query"].shape)


def attention_op(options):
    def fields(message):
        return " ".join(
            f"{name} {{ {fields(value)} }}" if isinstance(value, dict) else f"{name}: {value}"
            for name, value in message.items()
        )

    return fields({"attention": options})
