"""The inputs that test_distributed.py shares with its ranks."""

import numpy as np

from tests.models.cases import MODELS, Case

PROGRAM = """
data { int N, K; matrix[N, K] X; vector[N] y; }
parameters { vector[K] beta; real sigma; }
model { beta ~ normal(0, 10); sigma ~ normal(1, 1); y ~ normal(X * beta, sigma); }
generated quantities { real first = normal_rng(X[N] * beta, sigma); }
"""
TRANSFORMED_PROGRAM = """
data { int N, K; matrix[N, K] X; vector[N] y; }
parameters { vector[K] beta; }
transformed parameters { vector<upper=1e3>[N] mu = X * beta; real scale = exp(beta[1]); }
model { beta ~ normal(0, 10); y ~ normal(mu, 1); }
generated quantities { real last = scale * mu[N]; }
"""
OPTIONS = {"seed": 1, "iter_warmup": 100, "iter_sampling": 100, "show_progress": False}
# No row count is a multiple of 3, and some are smaller.
WORKLOADS = [
    Case(MODELS / f"{name}.stan", sizes)
    for name, sizes in [
        ("logistic_glm", "N=2 K=30"),
        ("irt_2pl", "I=5 J=30 N=500"),
        ("mixture", "N=1 K=3"),
        ("multilevel", "N=500 K=3 J=40 M=5"),
        ("softmax", "N=700 K=40 C=40"),
        ("survival", "N=500 K=2 J=10"),
        ("ordinal", "N=500 K=2 C=7 J=10"),
        ("hmm_panel", "S=31 T=4 K=2"),
        ("spatial", "N=500 E=700"),
    ]
]


def create_data(row_count, column_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    return {"N": row_count, "K": column_count, "X": X, "y": X.mean(1) + rng.normal(size=row_count)}
