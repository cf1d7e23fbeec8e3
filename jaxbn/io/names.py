"""Names that every program reads, with the real ones kept in a comment.

Most readers take only identifiers. So another name is written as the nearest identifier, and a comment at the end of
the file says what it stands for.
"""

import itertools
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from urllib.parse import quote, unquote

import jax.numpy as jnp
import numpy as np

from jaxbn.errors import JaxbnError
from jaxbn.model.layout import span
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure

_MARK = "jaxbn_names="
_SIGNS = {"<=": " le ", ">=": " ge ", "<": " lt ", ">": " gt "}


def made_plain(network: Network, patterns: tuple[str, str]) -> tuple[Network, str]:
    """The network under plain names, with its tables on the host; and the comment that undoes that."""
    structure = network.structure
    names = _plain(list(map(str, structure.variables)), patterns[0], "x")
    states = {}
    real = {}
    for (name, values), plain in zip(structure.states.items(), names, strict=True):
        labels = list(map(str, values))
        if len(set(labels)) < len(labels):
            raise JaxbnError(f"Two states of {name!r} are the same as text, which a network file cannot hold.")
        states[plain] = _plain(labels, patterns[1], "s")
        real[plain] = [str(name), {new: old for new, old in zip(states[plain], labels, strict=True) if new != old}]
    parents = {
        names[k]: [names[structure.index(p)] for p in group] for k, group in enumerate(structure.parents.values())
    }
    note = quote(json.dumps(real, separators=(",", ":")), safe="").replace("-", "%2D")
    return Network(Structure(states, parents), np.asarray(network.probs)), _MARK + note  # type: ignore[arg-type]


def restored(network: Network, text: str) -> Network:
    """With the names, and the order of variables, that the file's comment gives."""
    found = re.match(r"[\w%.~]*", text.rpartition(_MARK)[2]) if _MARK in text else None
    if not found:
        return network
    structure = network.structure
    try:
        real: Mapping[str, tuple[str, dict[str, str]]] = {
            plain: (str(name), {old: str(new) for old, new in labels.items()})
            for plain, (name, labels) in json.loads(unquote(found[0])).items()
            if plain in structure.states
        }
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise JaxbnError(
            f"The comment that starts {_MARK!r} is damaged; remove it, and the file's names are used."
        ) from None
    real = {**real, **{name: (name, {}) for name in structure.variables if name not in real}}
    states = {
        name: [labels.get(state, state) for state in structure.states[plain]] for plain, (name, labels) in real.items()
    }
    if len(states) < len(real):
        raise JaxbnError(f"The comment that starts {_MARK!r} gives two nodes one name; remove it.")
    parents = {name: [real[parent][0] for parent in structure.parents[plain]] for plain, (name, _) in real.items()}
    probs = np.asarray(network.probs)
    return Network(
        Structure(states, parents), jnp.asarray(np.concatenate([probs[span(structure, plain)] for plain in real]))
    )


def _plain(names: Sequence[str], pattern: str, prefix: str) -> list[str]:
    taken = {name for name in names if re.fullmatch(pattern, name)}
    result = []
    for name in names:
        if not re.fullmatch(pattern, name):
            words = re.sub("|".join(_SIGNS), lambda sign: _SIGNS[sign[0]], unicodedata.normalize("NFKD", name))
            stem = re.sub(r"[^A-Za-z0-9]+", "_", words.encode("ascii", "ignore").decode()).strip("_")
            name = stem = stem if re.fullmatch(pattern, stem) else f"{prefix}_{stem}"
            for number in itertools.count(2):
                if name not in taken:
                    break
                name = f"{stem}_{number}"
            taken.add(name)
        result.append(name)
    return result
