"""Keeps a study's compiled programs, so that another cell or a later study compiles nothing that it has in common."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
from jax.stages import Compiled, Lowered

from jaxbn.numerics.chunks import numbers_per_chunk

MOST_KEPT = 32
"""The number of programs that outlast their study. Each holds memory maps, of which a process has a limited number."""


@dataclass(frozen=True)
class _Request:
    """Two requests are equal if they would compile to the same program."""

    identity: Hashable
    lowered: Callable[[], Lowered] = field(compare=False)
    options: dict[str, Any] | None = field(compare=False)


@lru_cache(maxsize=MOST_KEPT)
def _kept(request: _Request) -> Compiled:
    return request.lowered().compile(request.options)


forget = _kept.cache_clear


@dataclass(eq=False)
class Programs:
    """The programs of one study."""

    own: dict[Hashable, Compiled] = field(default_factory=dict)

    def of(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        identity: Hashable,
        runs_users_code: bool,
        options: dict[str, Any] | None = None,
    ) -> Compiled:
        """Returns the `function`, compiled for arguments like these. The `identity` holds all that it closes over.

        A user's code may read any value in the program, and so may have changed since an earlier study. It is traced
        again in each study, and is known by the result.
        """
        leaves, tree = jax.tree.flatten(arguments)
        types = tuple((jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves)
        settings = numbers_per_chunk(), jax.config.read("jax_enable_x64")
        key = identity, tree, types, settings
        if key in self.own:
            return self.own[key]
        if runs_users_code:
            lowered = jax.jit(function).lower(*arguments)
            text = lowered.as_text()
            request = _Request((hashlib.sha256(text.encode()).digest(), key[1:]), lambda: lowered, options)
            # The text does not show which Python function a callback runs.
            self.own[key] = lowered.compile(options) if "callback" in text else _kept(request)
        else:
            self.own[key] = _kept(_Request(key, lambda: jax.jit(function).lower(*arguments), options))
        return self.own[key]
