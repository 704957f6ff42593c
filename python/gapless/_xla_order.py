"""Calls that JAX keeps in the order of the program, in loops and from one jitted call to the next.

This is an *ordered effect*: JAX threads a token through every such call. `io_callback` works in the
same way, but the tables that declare an effect are not in JAX's public interface.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax._src import core, dispatch, effects
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from gapless._xla import as_attribute


class _StoreEffect(effects.Effect):
    def __repr__(self) -> str:
        return "gapless.Store"


class _OrderedEffect(_StoreEffect):
    pass


# A function that is compiled ahead of time passes its token only if it has an unordered effect too.
_EFFECT, _UNORDERED_EFFECT = _OrderedEffect(), _StoreEffect()
effects.ordered_effects.add_type(_OrderedEffect)
for _table in (
    effects.lowerable_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
):
    _table.add_type(_StoreEffect)


def _behind_barrier(value: Any) -> Any:
    """XLA fuses a call with a slice of a scan's input or output, and then aborts on the token."""
    return stablehlo.OptimizationBarrierOp([value]).results[0]


def _lower(context: Any, *inputs: Any, target: str, outputs: object, **known: Any) -> Sequence[Any]:
    with_token = context.replace(
        avals_in=(*context.avals_in, core.abstract_token),
        avals_out=(*context.avals_out, core.abstract_token),
    )
    *results, token = jax.ffi.ffi_lowering(target, has_side_effect=True)(
        with_token,
        *map(_behind_barrier, inputs),
        context.tokens_in.get(_EFFECT),
        **{name: as_attribute(value) for name, value in known.items()},
    )
    context.set_tokens_out(context.tokens_in.update_tokens(mlir.TokenSet({_EFFECT: token})))
    return list(map(_behind_barrier, results))


_primitive = core.Primitive("gapless_store")
_primitive.multiple_results = True
_primitive.def_effectful_abstract_eval(
    lambda *_, outputs, **__: (outputs, {_EFFECT, _UNORDERED_EFFECT})
)
dispatch.simple_impl(_primitive)
mlir.register_lowering(_primitive, _lower)


def wait_for_calls() -> None:
    """For this thread's. After a failure JAX would fail each later call too, so that is undone."""
    try:
        jax.effects_barrier()
    except Exception:
        dispatch.runtime_tokens.clear()
        raise


def call_in_order(
    target: str, inputs: Sequence[Any], outputs: Sequence[Any], **known: Any
) -> list[Any]:
    """`outputs` have a shape and a dtype each, and `known` are the handler's attributes."""
    types = tuple(core.ShapedArray(output.shape, output.dtype) for output in outputs)
    return _primitive.bind(*inputs, target=target, outputs=types, **known)
