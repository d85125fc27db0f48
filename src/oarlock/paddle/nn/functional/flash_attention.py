"""The names under which Paddle offers attention on a GPU. Here, as on its CPU, they compute plain attention."""

from __future__ import annotations

from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle.missing import lazily
from oarlock.paddle.nn.functional.attention import attend

__getattr__ = lazily(__name__, **{"nn.functional.attention": "scaled_dot_product_attention"})


def flash_attention(
    query: Any,
    key: Any,
    value: Any,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Any = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Any, Any]:
    if fixed_seed_offset is not None or rng_name:
        raise UnsupportedError(
            "dropout draws from the default generator; fixed_seed_offset and rng_name are refused"
        )
    result, weights = attend(query, key, value, None, dropout, causal, training, softmax_scale)
    return result, weights if return_softmax else None


def flash_attn_qkvpacked(qkv: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Along axis 2 lie the groups of the query's heads, then the key and then the value."""
    return flash_attention(qkv[:, :, :-2].flatten(2, 3), qkv[:, :, -2], qkv[:, :, -1], *args, **kwargs)
