"""Whole programs from the generator, their data, and their comparison with Stan."""

import contextlib
import io
from pathlib import Path

import numpy as np

from stanopencl.frontend.parser import parse_text
from stanopencl.loader import load_text
from stanopencl.runtime.cmdstan.bridge import CmdStanModel
from tests.language import generator
from tests.language.outcomes import compute_digest
from tests.summaries import compile_module, compute_error, make_points, summarize_gradient

REFERENCES = Path(__file__).parent / "generated.json"
# Some programs add 30,000 equal terms to one element, and Stan's sequential sum drifts by 1e-9.
TOLERANCE = 1e-8
QUICK_SEEDS = range(24)
SIZES = ({"N": 7, "J": 3, "K": 2}, generator.MAX_SIZES)

_TEMPLATE = """
data {{
  int<lower=1> N, J, K;
  int chosen;
  vector[N] y;
  vector[K] w;
  matrix[N, K] X;
  array[N] int g, c, perm;
  array[J] int h, sizes;
  array[K] int q;
}}
parameters {{
  real a;
  real<lower=0> b;
  vector[N] x;
  vector[K] u;
  vector<lower=-1, upper=1>[J] e;
  matrix[J, K] m;
}}
model {{
{}
}}
"""


def render_program(seeds):
    """Return one program for all `seeds`, in which the data variable `chosen` selects a seed."""
    generators = [generator.Generator(seed) for seed in seeds]
    functions = "\n".join(
        function for program_generator in generators for function in program_generator.functions
    )
    branches = [
        f"if (chosen == {program_generator.seed}) {{\n{program_generator.model}\n}}"
        for program_generator in generators
    ]
    model = "\n".join(branches) if len(generators) > 1 else generators[0].model
    return f"functions {{\n{functions}\n}}{_TEMPLATE.format(model)}"


def make_data(sizes, seed):
    rng = np.random.RandomState(sizes["N"])
    values = {name: rng.uniform(-1, 1, [sizes[n] for n in s]) for name, s in generator.DATA.items()}
    for name, (length, bound) in generator.TABLES.items():
        values[name] = 1 + (sizes[bound] * rng.random(sizes[length]) ** 2).astype(int)
    values["perm"] = 1 + rng.permutation(sizes["N"])
    values["sizes"] = np.bincount(values["g"] - 1, minlength=sizes["J"])
    return {**sizes, **values, "chosen": seed}


def compute_references(seeds):
    """Map each seed to a digest and, per size and point, a summary (None if ill-conditioned)."""
    references, program = {}, render_program(seeds)
    for seed in seeds:
        references[str(seed)] = [compute_digest(render_program([seed]))]
        for sizes in SIZES:
            with CmdStanModel(program, make_data(sizes, seed), optimize=False) as model:
                for point in make_points(model):
                    summary, perturbed_summary = (
                        summarize_gradient(*model.log_density_gradient(point * scale))
                        for scale in (1, 1 + 1e-14)
                    )
                    references[str(seed)].append(
                        summary
                        if compute_error(perturbed_summary, summary) < TOLERANCE / 100
                        else None
                    )
    return references


def find_differences(seed, reference):
    """List the differences from Stan. `seed % 3` selects correct, absent or wrong size hints."""
    program = render_program([seed])
    assert reference[0] == compute_digest(program), "run scripts/random_programs.py"
    lengths = np.random.RandomState(seed).permutation([4, 2**16, [8, 2**16][seed % 2]]).tolist()
    hints = dict(zip("NJK", lengths, strict=True)) if seed % 3 == 2 else {}
    module = compile_module(parse_text(program), hints) if seed % 3 else None
    expected_summaries, differences = iter(reference[1:]), []
    for sizes in SIZES:
        values = make_data(sizes, seed)
        with contextlib.redirect_stderr(io.StringIO()):
            create_model = (
                module.StanModel if module else lambda *a, **k: load_text(program, *a, **k)
            )
            model = create_model(values, backend="opencl")
        with model:
            for actual in map(summarize_gradient, *model.log_density_gradient(make_points(model))):
                if (expected := next(expected_summaries)) and compute_error(
                    actual, expected
                ) > TOLERANCE:
                    differences.append(f"at {sizes}: {actual}, but Stan gives {expected}")
    return differences
