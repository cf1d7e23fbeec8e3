"""This module gives a network names that every program can read, and keeps the real ones in a comment.

Most readers take only identifiers. So another name is written as the nearest identifier, and a comment at the end of
the file says what it stands for.
"""

import itertools
import json
import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import quote, unquote

import jax.numpy as jnp
import numpy as np

from jaxbn.core.model.layout import span
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError

_COMMENT_START = "jaxbn_names="
"""The comment is this text, then percent-encoded JSON: `{plain: [real, {plain state: real state}]}`."""
_SIGNS = {"<=": " le ", ">=": " ge ", "<": " lt ", ">": " gt "}
"""Comparison signs are spelt out, or the bins "<= 5" and "> 5" would be left with the same plain name."""


def made_plain(network: Network, patterns: tuple[str, str]) -> tuple[Network, str]:
    """Returns the network under plain names, with its tables on the host, and the comment that restores the names.

    `patterns` say which variable names and which state names the format allows.
    """
    structure = network.structure
    variable_pattern, state_pattern = patterns
    plain_names = _plain_names(list(map(str, structure.variables)), variable_pattern, prefix="x")
    plain_of = dict(zip(structure.variables, plain_names, strict=True))
    states = {}
    real_names = {}
    for name, plain in plain_of.items():
        labels = list(map(str, structure.states[name]))
        if len(set(labels)) < len(labels):
            raise JaxbnError(f"Two states of {name!r} are the same as text, which a network file cannot hold.")
        states[plain] = _plain_names(labels, state_pattern, prefix="s")
        real_labels = {new: old for new, old in zip(states[plain], labels, strict=True) if new != old}
        real_names[plain] = [str(name), real_labels]
    parents = {plain: [plain_of[parent] for parent in structure.parents[name]] for name, plain in plain_of.items()}
    # Hyphens are encoded too, since an XML comment must not have two in a row.
    encoded = quote(json.dumps(real_names, separators=(",", ":")), safe="").replace("-", "%2D")
    return Network(Structure(states, parents), np.asarray(network.probs)), _COMMENT_START + encoded  # type: ignore[arg-type]


def restored(network: Network, text: str) -> Network:
    """Gives a network the names, and the order of variables, that the comment in its file's `text` records."""
    if _COMMENT_START not in text:
        return network
    # The JSON ends at the first character that percent-encoding cannot produce.
    encoded = re.split(r"[^\w%.~]", text.rpartition(_COMMENT_START)[2], maxsplit=1)[0]
    structure = network.structure
    try:
        recorded = json.loads(unquote(encoded))
        entries = {plain: (name, labels) for plain, (name, labels) in recorded.items() if plain in structure.states}
        # Another program may have added nodes, which keep their names and come last.
        entries |= {plain: (plain, {}) for plain in structure.variables if plain not in entries}
        real_of = {plain: str(name) for plain, (name, _) in entries.items()}
        states = {}
        for plain, (_, labels) in entries.items():
            states[real_of[plain]] = [str(labels.get(state, state)) for state in structure.states[plain]]
    except (ValueError, TypeError, AttributeError, RecursionError):
        remedy = "remove it, and the file's names are used"
        raise JaxbnError(f"The comment that starts {_COMMENT_START!r} is damaged; {remedy}.") from None
    if len(states) < len(real_of):
        raise JaxbnError(f"The comment that starts {_COMMENT_START!r} gives two nodes one name; remove it.")
    parents = {name: [real_of[parent] for parent in structure.parents[plain]] for plain, name in real_of.items()}
    probs = np.asarray(network.probs)
    reordered = np.concatenate([probs[span(structure, plain)] for plain in real_of])
    return Network(Structure(states, parents), jnp.asarray(reordered))


def _plain_names(names: Sequence[str], pattern: str, prefix: str) -> list[str]:
    """Replaces each name that does not match the pattern by a distinct identifier, with the `prefix` if need be."""
    taken = {name for name in names if re.fullmatch(pattern, name)}
    plain_names = []
    for name in names:
        if not re.fullmatch(pattern, name):
            # NFKD parts letters from their accents, which are then dropped. Other characters become underscores.
            words = re.sub("|".join(_SIGNS), lambda sign: _SIGNS[sign[0]], unicodedata.normalize("NFKD", name))
            stem = re.sub(r"[^A-Za-z0-9]+", "_", words.encode("ascii", "ignore").decode()).strip("_")
            stem = stem if re.fullmatch(pattern, stem) else f"{prefix}_{stem}"
            candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            name = next(candidate for candidate in candidates if candidate not in taken)
            taken.add(name)
        plain_names.append(name)
    return plain_names
