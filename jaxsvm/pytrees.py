"""Frozen dataclasses that JAX sees through: numbers are leaves, only structure is static."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

T = TypeVar("T")

Leaf = Any
"""A Python number, a NumPy array or a JAX array, traced or not."""


NOTHING: Any = None
"""Stands in a field that is filled in later, or never read. To JAX it is an empty pytree."""


def static(**kwargs: Any) -> Any:
    """Declare a field that shapes the compiled program; a new value compiles again."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and register it with JAX."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def select(condition: Leaf, if_true: T, if_false: T) -> T:
    """Choose between two pytrees of the same structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
