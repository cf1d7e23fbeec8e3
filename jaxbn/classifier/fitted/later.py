"""Lets a model leave a part of its fit until something needs that part."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from jaxbn.core.numerics.compiling import effort_for, job_size


@dataclass(frozen=True)
class Later:
    """Work that is put off. It gives the same result whenever it is done, even while the caller is being traced."""

    work: Callable[[], Any]
    size: int
    """The size of the job that it is a part of, which decides how its kernels are compiled."""

    @classmethod
    def of(cls, work: Callable[[], Any]) -> "Later":
        return cls(work, job_size())

    def __call__(self) -> Any:
        with jax.core.eval_context(), jax.enable_x64(False), effort_for(self.size):
            return self.work()


def when_needed(*default: Any) -> Any:
    """A dataclass's field that may be given as a `Later`, which is done when the field is first read."""
    return _WhenNeeded(*default)


class _WhenNeeded:
    def __init__(self, *default: Any) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.name] = value

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:  # This is how a dataclass asks for the default.
            if not self.default:
                raise AttributeError(self.name)
            return self.default[0]
        value = vars(instance)[self.name]
        if isinstance(value, Later):
            value = vars(instance)[self.name] = value()
        return value
