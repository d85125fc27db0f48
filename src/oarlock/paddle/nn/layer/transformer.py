"""The transformer (Vaswani et al., 2017)."""

from __future__ import annotations

import dataclasses
import math
from collections import namedtuple
from collections.abc import Callable
from typing import Any

from oarlock.errors import AssertedError
from oarlock.ir.dtypes import FLOATS, as_dtype
from oarlock.ir.graph import Value
from oarlock.ops.arguments import Ints, one_dim
from oarlock.ops.creation import full, iota
from oarlock.ops.elementwise import cast, where
from oarlock.ops.linalg import matmul
from oarlock.ops.movement import concat
from oarlock.ops.reshaping import flatten, reshape, transpose, unsqueeze
from oarlock.paddle.dtypes import float_or
from oarlock.paddle.nn import functional
from oarlock.paddle.nn.functional.attention import attention_weights
from oarlock.paddle.nn.functional.dropping import dropout
from oarlock.paddle.nn.layer.common import Dropout, Linear
from oarlock.paddle.nn.layer.container import LayerList
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.nn.layer.norm import LayerNorm
from oarlock.paddle.parameters import ParamAttr
from oarlock.runtime.dispatch import apply


def _convert_param_attr_to_list(param_attr: Any, n: int) -> list[Any]:
    if isinstance(param_attr, list | tuple):
        if len(param_attr) != n:
            raise AssertedError(f"there must be {n} parameter attributes, got {len(param_attr)}")
        return list(map(ParamAttr._to_attr, param_attr))
    attr = ParamAttr._to_attr(param_attr)
    return [
        attr and dataclasses.replace(attr, name=attr.name and f"{attr.name}_{index}") for index in range(n)
    ]


def _additive(mask: Value, dtype: object) -> Value:
    return cast(mask, dtype) if mask.dtype in FLOATS else (cast(mask, dtype) - 1) * 1e9


def _convert_attention_mask(attn_mask: Any, dtype: object) -> Any:
    """A mask of truths or integers becomes one that is added to the scores."""
    if attn_mask is None or as_dtype(attn_mask.dtype) == as_dtype(dtype):
        return attn_mask
    return apply(_additive, (attn_mask, as_dtype(dtype)))


def _need_positive(**sizes: int) -> None:
    if min(sizes.values()) <= 0:
        raise AssertedError(f"these must be positive: {sizes}")


def _split_heads(x: Value, heads: int, width: int) -> Value:
    return transpose(reshape.to(x, (*x.shape[:2], heads, width)), (0, 2, 1, 3))


def _mixed(weights: Value, values: Value) -> Value:
    return flatten(transpose(matmul(weights, values), (0, 2, 1, 3)), 2, 3)


def _no_steps(x: Value, heads: int, width: int) -> Value:
    return full((x.shape[0], heads, 0, width), 0, x.dtype)


class MultiHeadAttention(Layer):
    Cache = namedtuple("Cache", ["k", "v"])
    StaticCache = namedtuple("StaticCache", ["k", "v"])

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        _need_positive(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise AssertedError(f"embed_dim {embed_dim} must divide by num_heads {num_heads}")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(width, embed_dim, weight_attr, bias_attr)
            for width in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _heads(self, x: Any) -> Any:
        return apply(_split_heads, (x, self.num_heads, self.head_dim))

    def compute_kv(self, key: Any, value: Any) -> tuple[Any, Any]:
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Any, value: Any = None, type: Any = Cache) -> Any:
        """A StaticCache holds all the keys and values. A Cache grows by those of each call."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, value))
        if value is None:
            key = value = apply(_no_steps, (key, self.num_heads, self.head_dim))
            key.stop_gradient = True
        return self.Cache(key, value)

    def _prepare_qkv(self, query: Any, key: Any, value: Any, cache: Any = None) -> tuple[Any, ...]:
        q = self._heads(self.q_proj(query))
        k, v = cache if isinstance(cache, self.StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(apply(concat, ([cache.k, k], 2)), apply(concat, ([cache.v, v], 2)))
        return (q, k, v) if cache is None else (q, k, v, cache)

    def forward(
        self, query: Any, key: Any = None, value: Any = None, attn_mask: Any = None, cache: Any = None
    ) -> Any:
        key, value = (query if given is None else given for given in (key, value))
        q, k, v, *grown = self._prepare_qkv(query, key, value, cache)
        weights = apply(attention_weights, (q, k, _convert_attention_mask(attn_mask, q.dtype)))
        weights = dropout(weights, self.dropout, training=self.training)
        results = self.out_proj(apply(_mixed, (weights, v))), *[weights] * bool(self.need_weights), *grown
        return results if len(results) > 1 else results[0]


class _Block(Layer):
    """Attentions and then a feed-forward network, each inside a residual connection with a norm."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        config = {name: given for name, given in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        _need_positive(d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward)
        self._config, self.normalize_before, count = config, normalize_before, len(self._attentions) + 1
        weights, biases = (_convert_param_attr_to_list(attr, count) for attr in (weight_attr, bias_attr))
        rate = dropout if attn_dropout is None else attn_dropout
        for name, weight, bias in zip(self._attentions, weights, biases, strict=False):
            self.add_sublayer(
                name, MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias)
            )
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for number in range(1, count + 1):
            self.add_sublayer(f"norm{number}", LayerNorm(d_model, layer_norm_eps))
        for number in range(1, count + 1):
            self.add_sublayer(f"dropout{number}", Dropout(dropout))
        self.activation = getattr(functional, activation)

    def _around(self, number: int, x: Any, inner: Callable[[Any], Any]) -> tuple[Any, Any]:
        """The result, and the cache if `inner` gives one."""
        norm = getattr(self, f"norm{number}")
        y = inner(norm(x) if self.normalize_before else x)
        y, cache = y if isinstance(y, tuple) else (y, None)
        y = x + getattr(self, f"dropout{number}")(y)
        return y if self.normalize_before else norm(y), cache

    def _feed_forward(self, x: Any) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block):
    _attentions = ("self_attn",)

    def forward(self, src: Any, src_mask: Any = None, cache: Any = None) -> Any:
        y, grown = self._around(1, src, lambda x: self.self_attn(x, x, x, src_mask, cache))
        y, _ = self._around(2, y, self._feed_forward)
        return y if cache is None else (y, grown)

    def gen_cache(self, src: Any) -> Any:
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    _attentions = ("self_attn", "cross_attn")

    def forward(
        self, tgt: Any, memory: Any, tgt_mask: Any = None, memory_mask: Any = None, cache: Any = None
    ) -> Any:
        own, remembered = cache or (None, None)
        y, own = self._around(1, tgt, lambda x: self.self_attn(x, x, x, tgt_mask, own))
        y, remembered = self._around(
            2, y, lambda x: self.cross_attn(x, memory, memory, memory_mask, remembered)
        )
        y, _ = self._around(3, y, self._feed_forward)
        return y if cache is None else (y, (own, remembered))

    def gen_cache(self, memory: Any) -> tuple[Any, Any]:
        return self.self_attn.gen_cache(memory), self.cross_attn.gen_cache(
            memory, memory, self.cross_attn.StaticCache
        )


class _Stack(Layer):
    """The layers after the first are made with its arguments, and get weights of their own."""

    def __init__(self, first: Any, num_layers: int, norm: Any) -> None:
        super().__init__()
        self.layers = LayerList(
            [type(first)(**first._config) if index else first for index in range(num_layers)]
        )
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Any, cache: Any, *args: Any, **masks: Any) -> Any:
        grown = []
        for index, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *args, **masks)
            else:
                x, own = layer(x, *args, **masks, cache=cache[index])
                grown.append(own)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, grown)


class TransformerEncoder(_Stack):
    def __init__(self, encoder_layer: Any, num_layers: int, norm: Any = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Any, src_mask: Any = None, cache: Any = None) -> Any:
        return self._through(src, cache, src_mask=_convert_attention_mask(src_mask, src.dtype))

    def gen_cache(self, src: Any) -> list[Any]:
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Any, num_layers: int, norm: Any = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self, tgt: Any, memory: Any, tgt_mask: Any = None, memory_mask: Any = None, cache: Any = None
    ) -> Any:
        tgt_mask, memory_mask = (_convert_attention_mask(mask, tgt.dtype) for mask in (tgt_mask, memory_mask))
        return self._through(tgt, cache, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def gen_cache(self, memory: Any, do_zip: bool = False) -> list[Any]:
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


def _for_each_part(attr: Any, count: int) -> Any:
    """Of up to three, the first is for self-attention, the last for the feed-forward network, and any other between."""
    if not isinstance(attr, list | tuple):
        return attr
    if not 1 <= len(attr) <= 3:
        raise AssertedError(f"there must be 1, 2 or 3 parameter attributes, got {len(attr)}")
    return [attr[0], *[attr[len(attr) == 3]] * (count - 2), attr[-1]]


def _later_steps(length: Ints, dtype: object) -> Value:
    steps = iota(length=one_dim(length, "the length"))
    return where(steps > unsqueeze(steps, 1), full((), -math.inf, dtype), 0)


class Transformer(Layer):
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
    ) -> None:
        super().__init__()
        _need_positive(d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward)
        shared = (
            d_model,
            nhead,
            dim_feedforward,
            dropout,
            activation,
            attn_dropout,
            act_dropout,
            normalize_before,
        )

        def stacked(stack: Any, block: Any, count: int) -> Any:
            attrs = (_for_each_part(attr, len(block._attentions) + 1) for attr in (weight_attr, bias_attr))
            return stack(block(*shared, *attrs), count, LayerNorm(d_model))

        encoder = TransformerEncoder, TransformerEncoderLayer, num_encoder_layers
        decoder = TransformerDecoder, TransformerDecoderLayer, num_decoder_layers
        self.encoder = stacked(*encoder) if custom_encoder is None else custom_encoder
        self.decoder = stacked(*decoder) if custom_decoder is None else custom_decoder
        self.d_model, self.nhead = d_model, nhead

    def forward(
        self, src: Any, tgt: Any, src_mask: Any = None, tgt_mask: Any = None, memory_mask: Any = None
    ) -> Any:
        own, ahead, across = (
            _convert_attention_mask(mask, src.dtype) for mask in (src_mask, tgt_mask, memory_mask)
        )
        return self.decoder(tgt, self.encoder(src, src_mask=own), tgt_mask=ahead, memory_mask=across)

    def generate_square_subsequent_mask(self, length: Any) -> Any:
        return apply(_later_steps, (length, float_or(None)))
