"""Whole programs and the sizes to test them at. The data is generated from the declarations."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stanopencl.frontend.parser import parse_file
from tests.language.outcomes import compute_digest

DIRECTORY = Path(__file__).parent
MODELS = DIRECTORY.parents[1] / "models"
REFERENCES = DIRECTORY / "references.json"

_WORKLOADS = {
    "logistic_glm": ["N=0 K=0", "N=0 K=3", "N=5 K=0", "N=1 K=1", "N=3001 K=100", "N=9 K=5000"]
    + ["N=100 K=10000"],
    "irt_2pl": ["I=1 J=1 N=1", "I=3 J=700 N=90", "I=40 J=900 N=300001"],
    "mixture": ["N=1 K=1", "N=20001 K=5", "N=300 K=50"],
    "multilevel": ["N=1 K=1 J=1 M=1", "N=20001 K=10 J=300 M=20", "N=500 K=70 J=3 M=600"],
    "softmax": ["N=1 K=1 C=2", "N=5001 K=50 C=10", "N=70 K=3 C=1000"],
    "survival": ["N=1 K=1 J=1", "N=20001 K=8 J=100"],
    "ordinal": ["N=1 K=1 C=3 J=1", "N=20001 K=20 C=7 J=100", "N=900 K=2 C=200 J=2"],
    "hmm_panel": ["S=1 T=2 K=2", "S=1001 T=50 K=3", "S=3 T=900 K=11"],
    "spatial": ["N=1 E=1", "N=20001 E=39000"],
    "gp": ["N=1", "N=2", "N=65", "N=1003"],
    "eight_schools": ["J=0", "J=8"],
}
_DENSE = [f"N={n}" for n in (0, 1, 2, 15, 17, 31, 33, 63, 65, 127, 129, 1003)]
_DECLARATION = re.compile(r"(?:array\[(.*?)\] )?(\w+)(?:<(.*?)>)?(?:\[(.*?)\])? (\w+);")


@dataclass(frozen=True)
class Case:
    path: Path
    sizes: str

    def __str__(self):
        return f"{self.path.stem} {self.sizes}"

    @property
    def parsed(self):
        return parse_file(self.path)

    @property
    def digest(self):
        return compute_digest(self.parsed.text)

    @property
    def data(self):
        rng = np.random.RandomState(0)
        data = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", self.sizes)}

        def resolve_size(text):
            return data[text] if text in data else int(text)

        block = re.search(r"^data {(.*?)^}", self.parsed.text, re.MULTILINE | re.DOTALL)[1]
        for dims, kind, bounds, sizes, name in _DECLARATION.findall(block):
            shape = [resolve_size(n) for n in re.findall(r"\w+", f"{dims} {sizes}")]
            limits = {end: resolve_size(n) for end, n in re.findall(r"(\w+)=(\w+)", bounds)}
            if kind != "int":
                data[name] = rng.uniform(0.1 if limits else -2, 2, shape)
            elif shape:  # skewed, as real groups are
                count = limits.get("upper", 9) - limits["lower"] + 1
                data[name] = limits["lower"] + (count * rng.random(shape) ** 2).astype(int)
        return data


WORKLOADS = [Case(MODELS / f"{k}.stan", sizes) for k, each in _WORKLOADS.items() for sizes in each]
DENSE = [
    Case(DIRECTORY / "dense" / f"{name}.stan", sizes)
    for name in ("products", "triangles", "general", "densities")
    for sizes in _DENSE
]
