"""Mutate small files and read them. Prints each input that raises anything but JaxbnError, or takes over a second.

Arguments: seconds for each format, then any formats.
"""

import random
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import common  # noqa: F401  (puts the tests on the path)
from test_bif import TEXT
from test_network_files import NET, xdsl

import jaxbn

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
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        new = rng.choice(["", rng.choice(PIECES), text[other : other + rng.randrange(60)] * rng.choice([1, 1, 2, 300])])
        text = text[:start] + new + text[start + rng.choice([0, 1, 3, 10, 60]) :]
    return text


def fuzz(kind, seconds, path):
    seeds, read = list(SEEDS[kind]), jaxbn.read_table if kind in ("csv", "arff") else jaxbn.read_network
    if read is jaxbn.read_network:
        jaxbn.write_network(jaxbn.example_network(), path)
        seeds.append(path.read_text())
    rng, end, tried, seen = random.Random(0), time.monotonic() + seconds, 0, set()
    while (start := time.monotonic()) < end:
        text, fault, tried = mutated(rng.choice(seeds), rng), None, tried + 1
        path.write_text(text)
        try:
            read(path)
        except jaxbn.JaxbnError:
            pass
        except Exception as error:
            fault = f"{type(error).__name__} at {traceback.extract_tb(error.__traceback__)[-1]}"
        if (fault := fault or (time.monotonic() > start + 1 and tried > 100 and "slow")) and fault not in seen:
            seen.add(fault)
            print(f"{kind}: {fault}\n  {text[:1500]!r}")
    print(f"{kind}: {tried:,} inputs, {len(seen)} kinds of fault", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as folder:
        for kind in sys.argv[2:] or SEEDS:
            fuzz(kind, float(sys.argv[1]), Path(folder, f"a.{kind}"))
