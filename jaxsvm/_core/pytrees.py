"""Frozen dataclasses that JAX sees through: numbers are leaves, only structure is static.

Fields are annotated as solvers see them. On the host they hold NumPy arrays, and in a batch every
leaf has further leading axes.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array

type Scalar = Array | float
"""One number, traced or not."""


def static(**kwargs: Any) -> Any:
    """Declare a field that shapes the compiled program; a new value compiles again."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and register it with JAX.

    `jax.tree_util.register_dataclass` will not do: it makes two classes with like fields the same
    structure, and `jit` then now and again runs the program of one loss for another.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))  # type: ignore[arg-type]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]

    def flatten(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(node)
        return [values[name] for name in traced], tuple(values[name] for name in fixed)

    def flatten_with_keys(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, structure = flatten(node)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), structure

    def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> T:
        return cls(**dict(zip(fixed + traced, (*structure, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def select[T](condition: Array, if_true: T, if_false: T) -> T:
    """Choose between two pytrees of the same structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def cast[T](tree: T, dtype: Any) -> T:
    """Return a pytree of arrays with the floating-point ones in another precision."""
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf, tree)


def index[T](tree: T, where: Any) -> T:
    """Index the leading axes of every leaf."""
    return jax.tree.map(lambda leaf: leaf[where], tree)


def over_first_axis[T](function: Callable[..., T], *arguments: Any) -> T:
    """Apply `jax.vmap`, except over an axis of one: that would miss XLA's fast matrix kernels."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], function(*index(arguments, 0)))


def assign(tree: Any, where: Any, values: Any) -> None:
    """Write into the leading axes of every leaf of a pytree of NumPy arrays."""
    for leaf, value in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[where] = value
