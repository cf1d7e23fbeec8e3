"""Mutates small files and reads them. Prints each input that raises anything but JaxbnError, or takes over a second.

The arguments are the seconds to spend on each format, and then any formats to confine it to.
"""

import random
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import jaxbn
from tests.tables.test_bif import TEXT
from tests.tables.test_network_files import NET, xdsl

NOISY = (
    '<noisymax id="c"><state id="x"/><state id="y"/><parents>a</parents><strengths>0 1</strengths>'
    "<parameters>0.5 0.5 0 1 0.1 0.9</parameters></noisymax>"
    '<deterministic id="d"><state id="x"/><parents>a</parents><resultingstates>x x</resultingstates></deterministic>'
)
DATED = "@relation r % note\n@attribute d date 'yyyy-MM-dd'\n@attribute s string\n@data\n2020-01-31,'a\\'b',{2}\n"
SEEDS = {
    "bif": [TEXT],
    "net": [NET],
    "xdsl": [xdsl(NOISY)],
    "xmlbif": [],
    "csv": [
        'Title\n\ncity;amount;y\n"a\nb";1.200,5;u\nc;?;v\n;;\nd;25%;u\n',
        "a,b\n1,x\n2.5,y\n",
        'a\n"USD 1,200"\n\n$-\n($3.5)\n',
    ],
    "arff": ["@relation r\n@attribute a {x, 'y z'}\n@attribute n integer\n@data\n'y z',1\n?,?\n{0 x}\n", DATED],
}
PIECES = [*"(){}[]<>|;,\"'%/\\=&?\n\r\t\0 -.e", "nan", "inf", "1e999", "-1", "9" * 30, "/*", "//", "é", "²", "((" * 500]


def mutated(text, rng):
    """Replaces a few stretches of the text by nothing, by an awkward piece, or by copies of another stretch."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(text) + 1)
        source = rng.randrange(len(text) + 1)
        piece = rng.choice(PIECES)
        copies = text[source : source + rng.randrange(60)] * rng.choice([1, 1, 2, 300])
        replacement = rng.choice(["", piece, copies])
        text = text[:start] + replacement + text[start + rng.choice([0, 1, 3, 10, 60]) :]
    return text


def fuzz(kind, seconds, path):
    seeds = list(SEEDS[kind])
    read = jaxbn.read_table if kind in ("csv", "arff") else jaxbn.read_network
    if read is jaxbn.read_network:
        jaxbn.write_network(jaxbn.example_network(), path)
        seeds.append(path.read_text())
    rng = random.Random(0)
    deadline = time.monotonic() + seconds
    tried = 0
    faults = set()
    while (start := time.monotonic()) < deadline:
        text = mutated(rng.choice(seeds), rng)
        path.write_text(text)
        tried += 1
        fault = None
        try:
            read(path)
        except jaxbn.JaxbnError:
            pass
        except Exception as error:
            fault = f"{type(error).__name__} at {traceback.extract_tb(error.__traceback__)[-1]}"
        if not fault and tried > 100 and time.monotonic() > start + 1:  # the first inputs may be slow from warming up
            fault = "slow"
        if fault and fault not in faults:
            faults.add(fault)
            print(f"{kind}: {fault}\n  {text[:1500]!r}")
    print(f"{kind}: {tried:,} inputs, {len(faults)} kinds of fault", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxbn.Notice)
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as folder:
        for kind in sys.argv[2:] or SEEDS:
            fuzz(kind, float(sys.argv[1]), Path(folder, f"a.{kind}"))
