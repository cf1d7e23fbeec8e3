"""Keeps a study's compiled programs, so that another cell or a later study compiles nothing that it has in common."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
from jax.stages import Compiled

from jaxbn.core.numerics.chunks import numbers_per_chunk
from jaxbn.core.numerics.small_jobs import job_options

MOST_KEPT = 32
"""The number of programs that outlast their study. Each holds memory maps, of which a process has a limited number."""


_kept: dict[Hashable, Compiled] = {}
"""The programs, with the one that was used last at the end."""


def forget() -> None:
    _kept.clear()


def _kept_or_new(key: Hashable, new: Callable[[], Compiled]) -> Compiled:
    program = _kept.pop(key) if key in _kept else new()
    _kept[key] = program
    for oldest in list(_kept)[:-MOST_KEPT]:
        _kept.pop(oldest, None)
    return program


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
        again in each study, and its compiled program is looked up by the text that the tracing gives.
        """
        leaves, tree = jax.tree.flatten(arguments)
        types = tuple((jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves)
        options = job_options() or options
        settings = numbers_per_chunk(), repr(jax.config.values), repr(options)
        key = identity, tree, types, settings
        if key in self.own:
            return self.own[key]
        if runs_users_code:
            lowered = jax.jit(function).lower(*arguments)
            text = lowered.as_text()
            new = partial(lowered.compile, options)
            digest = hashlib.sha256(text.encode()).digest()
            # The text does not show which Python function a callback runs, so a program with one is not kept.
            self.own[key] = new() if "callback" in text else _kept_or_new((digest, tree, types, settings), new)
        else:
            self.own[key] = _kept_or_new(key, lambda: jax.jit(function).lower(*arguments).compile(options))
        return self.own[key]
