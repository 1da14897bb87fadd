"""The memory of L-BFGS, in the compact form of Byrd, Nocedal and Schnabel (1994).

The usual two loops visit each pair in turn, and so launch dozens of kernels. Each is a triangular
solve, which here is one product with a stored inverse. `optax.scale_by_lbfgs` has those loops, and
takes no preconditioner.
"""

from functools import partial
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.operators import product
from jaxsvm._core.pytrees import pytree
from jaxsvm._solvers.lagrangian.preconditioners import Preconditioner


@pytree
class Memory:
    """The latest pairs, newest first. Each is scaled so that s·y = 1, or is zero.

    Attributes:
        steps: The steps s, shape (pairs, parameters).
        changes: The changes of gradient y that they caused.
        inverse: That of the lower triangle of the products sᵢ·yⱼ, with ones on its diagonal.
    """

    steps: Array
    changes: Array
    inverse: Array

    @classmethod
    def empty(cls, pairs: int, params: Array) -> Self:
        zeros = jnp.zeros((pairs, params.size), params.dtype)
        return cls(zeros, zeros, jnp.eye(pairs, dtype=params.dtype))

    def add(self, step: Array, change: Array) -> Memory:
        """Remember a pair, and forget the oldest."""
        curvature = jnp.sum(step * change)
        scale = jnp.where(curvature > 0, lax.rsqrt(curvature), 0)
        step, change = scale * step.ravel(), scale * change.ravel()
        kept = self.inverse[:-1, :-1]
        column = -_times(kept, _times(self.steps[:-1], change))
        first = jnp.eye(1, len(self.inverse), dtype=step.dtype)
        return Memory(
            jnp.vstack([step, self.steps[:-1]]),
            jnp.vstack([change, self.changes[:-1]]),
            jnp.vstack([first, jnp.column_stack([column, kept])]),
        )

    def solve(self, gradient: Array, precondition: Preconditioner) -> Array:
        """Apply the inverse Hessian that the memory implies."""
        shares = _times(self.inverse, _times(self.steps, gradient.ravel()))
        result = precondition(gradient - _combined(shares, self.changes).reshape(gradient.shape))
        shares = _combined(shares - _times(self.changes, result.ravel()), self.inverse)
        return result + _combined(shares, self.steps).reshape(gradient.shape)


_times, _combined = partial(product, "pn,n->p"), partial(product, "p,pn->n")
