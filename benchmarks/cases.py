"""The benchmark cases, grouped into sections."""

from dataclasses import dataclass, field
from pathlib import Path

from simulate import FURTHER, WORKLOADS

DIRECTORY = Path(__file__).parent
MODELS = DIRECTORY.parent / "models"


@dataclass(frozen=True)
class Case:
    """`name` selects the data and the peer. All of `programs` implement the same density."""

    name: str
    label: str = ""
    shape: dict = field(default_factory=dict)
    scale: float = 1.0
    chains: int = 1
    programs: tuple[Path, ...] = ()

    @property
    def paths(self):
        return self.programs or (MODELS / f"{self.name}.stan",)

    def supports_peer(self, peer):
        if self.chains > 1:
            return peer == "jax"
        if self.scale not in (0.01, 0.1, 1):  # the peer only verifies the result
            return peer in ("torch", "stan")
        # torch.compile unrolls the recurrence, so its compile time is prohibitive.
        return self.name != "hmm_panel" or ".compile" not in peer


def _get_dense_paths(*names):
    return tuple(DIRECTORY / "dense" / f"{name}.stan" for name in names)


SECTIONS = {
    "workloads": [Case(name) for name in WORKLOADS],
    "chains": [Case(name, "4 chains", chains=4) for name in WORKLOADS],
    "scales": [
        Case(name, f"scale {scale:g}", scale=scale)
        for name in WORKLOADS
        for scale in (0.001, 0.01, 0.1)
    ],
    "growth": [Case(name, "scale 10", scale=10) for name in WORKLOADS],
    "shapes": [
        Case("logistic_glm", "10M x 3", {"N": 1e7, "K": 3}),
        Case("logistic_glm", "10,000 x 2,000", {"N": 1e4, "K": 2000}),
        Case("logistic_glm", "100 x 50,000", {"N": 100, "K": 50_000}),
        Case("multilevel", "3 groups", {"J": 3}),
        Case("multilevel", "1M groups", {"J": 1e6}),
        Case("multilevel", "half the rows in one group", {"largest": 0.5}),
        Case("softmax", "200 categories", {"C": 200}),
        Case("ordinal", "200 categories", {"C": 200}),
        Case("mixture", "50 components", {"K": 50}),
        Case("hmm_panel", "100 series x 10,000", {"S": 100, "T": 10_000}),
    ],
    "spellings": [Case("spellings", programs=tuple(sorted(DIRECTORY.glob("spellings/*.stan"))))],
    "further": [Case(name, programs=(DIRECTORY / "further" / f"{name}.stan",)) for name in FURTHER],
    "matrices": [
        *(Case("gp", f"N = {n:,}", {"N": n}) for n in (512, 2048, 16384)),
        Case(
            "gp",
            "N = 4,096",
            programs=_get_dense_paths("gp_multi_normal", "gp_loops", "gp_square_loops"),
        ),
        Case("latent_gp", "N = 2,048", {"N": 2048}, programs=_get_dense_paths("latent_gp")),
        Case("network", "60,000 x 784 x 100", programs=_get_dense_paths("network")),
    ],
}
