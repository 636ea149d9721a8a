"""Data and JAX peers for benchmarks/structures: MODELS[name](rng, scale) gives (data, density).

A density takes Stan's unconstrained vector and the data's arrays, and equals Stan's up to a
constant. Only a density needs JAX.
"""

from contextlib import suppress

import numpy as np
from scipy.special import gammaln

with suppress(ImportError):
    import jax

    jax.config.update("jax_enable_x64", True)
    jnp, logsumexp = jax.numpy, jax.nn.logsumexp


def _scale_size(size, scale):
    return max(3, round(size * scale))


def _split_point(t, *sizes):
    return jnp.split(t, np.cumsum(sizes)[:-1])


def _score_normal(x, sd=1.0):
    return -0.5 * ((x / sd) ** 2).sum()


def _constrain_unit(t):
    return jax.nn.sigmoid(t), (jax.nn.log_sigmoid(t) + jax.nn.log_sigmoid(-t)).sum()


def _scan_affine(coefficient, terms):
    def compose_maps(first, second):
        return first[0] * second[0], second[0] * first[1] + second[1]

    return jax.lax.associative_scan(compose_maps, (jnp.full(len(terms), coefficient), terms))[1]


def _score_markov_chain(Gamma, log_emissions):
    """Multiply the steps' matrices pairwise, and rescale each product."""
    T, K = log_emissions.shape
    steps, total = Gamma * jnp.exp(log_emissions[1:])[:, None], 0.0
    padding = jnp.tile(jnp.eye(K), (2 ** (T - 2).bit_length() - T + 1, 1, 1))
    steps = jnp.concatenate([steps, padding])
    while len(steps) > 1:
        steps = (steps[::2, :, :, None] * steps[1::2, None]).sum(2)
        norm = jax.lax.stop_gradient(steps.max((1, 2), keepdims=True))
        steps, total = steps / norm, total + jnp.log(norm).sum()
    return total + jnp.log((jnp.exp(log_emissions[0]) @ steps[0]).sum())


def _score_multi_normal(deviations, Sigma):
    L = jnp.linalg.cholesky(Sigma)
    white = deviations @ jax.scipy.linalg.solve_triangular(L, jnp.eye(len(L)), lower=True).T
    return _score_normal(white) - len(deviations) * jnp.log(L.diagonal()).sum()


def _draw_regimes(rng, T, K):
    return rng.normal(rng.choice(K, T, p=[0.85, 0.05, 0.05, 0.05]).cumsum() % K - 1.5, 0.6)


def volatility(rng, scale):
    T = _scale_size(1e5, scale)

    def compute_density(t, d):
        mu, phi, sigma, z = t[0], jnp.tanh(t[1] / 2), jnp.exp(t[2]), t[3:]
        h = mu + _scan_affine(phi, (z * sigma).at[0].divide(jnp.sqrt(1 - phi**2)))
        prior = _score_normal(mu, 3) + _score_normal(sigma) + _score_normal(z)
        jacobian = t[2] + jnp.log(1 - phi**2)
        return _score_normal(d["y"] * jnp.exp(-h / 2)) - h.sum() / 2 + prior + jacobian

    return dict(T=T, y=rng.standard_t(5, T)), compute_density


def long_hmm(rng, scale):
    T, K = _scale_size(1e5, scale), 4

    def compute_density(t, d):
        logits, mu, s = _split_point(t, K * K, K, 1)
        Gamma = jax.nn.softmax(logits.reshape(K, K).T, 1)
        log_emissions = -s - 0.5 * ((d["y"][:, None] - mu) * jnp.exp(-s)) ** 2
        prior = _score_normal(logits, 2) + _score_normal(mu, 5) + s[0]
        return _score_markov_chain(Gamma, log_emissions) + prior

    return dict(T=T, K=K, y=_draw_regimes(rng, T, K)), compute_density


def cox(rng, scale):
    N, K = _scale_size(5e5, scale), 20

    def compute_density(t, d):
        eta = d["X"] @ t
        return (d["event"] * (eta - jnp.log(jnp.exp(eta).cumsum()))).sum() + _score_normal(t)

    return dict(N=N, K=K, X=rng.normal(size=(N, K)), event=rng.integers(0, 2, N)), compute_density


def latent_space(rng, scale):
    N, D = _scale_size(4e3, scale**0.5), 2

    def compute_density(t, d):
        z, s = _split_point(t, N * D, N)
        eta = s[:, None] + s - sum((c[:, None] - c) ** 2 for c in z.reshape(D, N))
        return jnp.tril(jax.nn.log_sigmoid((2 * d["tie"] - 1) * eta), -1).sum() + _score_normal(t)

    return dict(N=N, D=D, tie=(rng.random((N, N)) < 0.05).astype(int)), compute_density


def abundance(rng, scale):
    S, V, K, top = _scale_size(5e4, scale), 4, 5, 100
    y, n = rng.binomial(rng.poisson(8, S)[:, None], 0.5, (S, V)), np.arange(top + 1)
    fixed = (V - 1) * gammaln(n + 1) - gammaln(np.maximum(n[:, None] - y[:, None] + 1, 0)).sum(2)

    def compute_density(t, d):
        beta, detect = _split_point(t, K, V)
        log_lambda = 2 + d["X"] @ beta
        lp = d["fixed"] + n * (log_lambda[:, None] + jax.nn.log_sigmoid(-detect).sum())
        marginal = (logsumexp(lp, 1) - jnp.exp(log_lambda)).sum()
        return marginal + (d["y"] * detect).sum() + _score_normal(beta)

    data = dict(S=S, V=V, K=K, top=top, X=rng.normal(size=(S, K)), y=y, fixed=fixed)
    return data, compute_density


def ratings(rng, scale):
    N, I, J, R = *(_scale_size(size, scale) for size in (2e6, 2e4, 5e3)), 10

    def compute_density(t, d):
        U, V, s = _split_point(t, I * R, J * R, 1)
        mu = (U.reshape(I, R)[d["user"] - 1] * V.reshape(J, R)[d["item"] - 1]).sum(1)
        prior = _score_normal(U) + _score_normal(V)
        return _score_normal(d["y"] - mu, jnp.exp(s)) + (1 - N) * s[0] + prior

    indices = dict(user=rng.integers(1, I + 1, N), item=rng.integers(1, J + 1, N))
    return dict(N=N, I=I, J=J, R=R, **indices, y=rng.normal(size=N)), compute_density


def factors(rng, scale):
    N, P, F, K = _scale_size(1e5, scale), 60, 5, 8

    def compute_density(t, d):
        load, psi, B = _split_point(t, P * F, P, P * K)
        Sigma = load.reshape(F, P).T @ load.reshape(F, P) + jnp.diag(jnp.exp(psi))
        prior = _score_normal(load) + _score_normal(B) + psi.sum()
        return _score_multi_normal(d["y"] - d["x"] @ B.reshape(K, P), Sigma) + prior

    data = dict(N=N, P=P, F=F, K=K, y=rng.normal(size=(N, P)), x=rng.normal(size=(N, K)))
    return data, compute_density


def sparse_counts(rng, scale):
    N, K, row_length = _scale_size(1e6, scale), _scale_size(2e4, scale), 10
    Z = N * row_length

    def compute_density(t, d):
        z, local, tau = _split_point(t, K, K, 1)
        eta = (d["w"] * (z * jnp.exp(local + tau))[d["v"] - 1]).reshape(N, row_length).sum(1)
        prior = _score_normal(z) + (local - jnp.log1p(jnp.exp(2 * local))).sum()
        return (d["y"] * eta - jnp.exp(eta)).sum() + prior + _score_normal(jnp.exp(tau)) + tau[0]

    matrix = dict(w=rng.normal(0, 0.3, Z), v=rng.integers(1, K + 1, Z))
    starts = np.arange(N + 1) * row_length + 1
    return dict(N=N, K=K, Z=Z, **matrix, u=starts, y=rng.poisson(1, N)), compute_density


def garch(rng, scale):
    T = _scale_size(1e5, scale)

    def compute_density(t, d):
        (alpha1, beta1), jacobian = _constrain_unit(t[2:])
        squares = (d["r"] - t[0]) ** 2
        terms = jnp.concatenate([jnp.ones(1), jnp.exp(t[1]) + alpha1 * squares[:-1]])
        variance = _scan_affine(beta1, terms)
        return -0.5 * (squares / variance + jnp.log(variance)).sum() + t[1] + jacobian

    return dict(T=T, r=rng.standard_t(5, T), sigma1=1.0), compute_density


def smoothing(rng, scale):
    T = _scale_size(1e5, scale)

    def compose_maps(first, second):
        matrix = (second[0][..., None] * first[0][:, None]).sum(2)
        return matrix, (second[0] * first[1][:, None]).sum(2) + second[1]

    def compute_density(t, d):
        (a, b, damping), jacobian = _constrain_unit(t[:3])
        gain, forecast = jnp.array([a, a * b]), jnp.array([1, damping])
        step = jnp.array([[1, damping], [0, damping]]) - gain[:, None] * forecast
        terms = (d["y"][:-1, None] * gain).at[0].set(jnp.array([d["y"][0], 0]))
        states = jax.lax.associative_scan(compose_maps, (jnp.tile(step, (T - 1, 1, 1)), terms))[1]
        errors = d["y"][1:] - states @ forecast
        return _score_normal(errors, jnp.exp(t[3])) + (2 - T) * t[3] + jacobian

    return dict(T=T, y=rng.normal(size=T).cumsum()), compute_density


def forward_algorithm(rng, scale):
    T, K = _scale_size(1e5, scale), 4

    def compute_density(t, d):
        logits, mu = _split_point(t, K * K, K)
        Gamma = jax.nn.softmax(logits.reshape(K, K), 1)
        return _score_markov_chain(Gamma, -0.5 * (d["y"][:, None] - mu) ** 2)

    return dict(T=T, K=K, y=_draw_regimes(rng, T, K)), compute_density


def hawkes(rng, scale):
    N = _scale_size(4e3, scale**0.5)

    def compute_density(t, d):
        (base, decay), strength = jnp.exp(t[:2]), t[2:]
        lags = jnp.maximum(d["times"][:, None] - d["times"], 0)
        rates = base + jnp.tril(jnp.exp(strength - decay * lags), -1).sum(1)
        integral = base * d["times"][-1] + jnp.exp(strength).sum() / decay
        return jnp.log(rates).sum() - integral + _score_normal(strength) + t[:2].sum()

    return dict(N=N, times=np.sort(rng.uniform(0, 100, N))), compute_density


def seemingly_unrelated(rng, scale):
    N, P, K = _scale_size(1e5, scale), 20, 5

    def compute_density(t, d):
        B, loading, psi = _split_point(t, P * K, P, P)
        Sigma = jnp.outer(loading, loading) + jnp.diag(jnp.exp(psi))
        return _score_multi_normal(d["y"] - d["x"] @ B.reshape(K, P), Sigma) + psi.sum()

    return dict(
        N=N, P=P, K=K, y=rng.normal(size=(N, P)), x=rng.normal(size=(N, K))
    ), compute_density


def learning(rng, scale):
    S, T = _scale_size(5e3, scale), 200

    def compute_density(t, d):
        rate, temperature = jax.nn.sigmoid(t[:S]), t[S:]

        def run_trial(value, trial):
            is_chosen, reward = trial[0] == jnp.array([[1], [2]]), trial[1]
            gap = temperature * (value[1] - value[0]) * (2 * trial[0] - 3)
            return value + is_chosen * rate * (reward - value), jax.nn.log_sigmoid(gap).sum()

        terms = jax.lax.scan(run_trial, jnp.zeros((2, S)), (d["choice"].T, d["reward"].T))[1]
        return terms.sum() + _score_normal(t)

    data = dict(S=S, T=T, choice=rng.integers(1, 3, (S, T)), reward=rng.normal(size=(S, T)))
    return data, compute_density


def arma(rng, scale):
    T = _scale_size(1e5, scale)

    def compute_density(t, d):
        unit, jacobian = _constrain_unit(t[1:3])
        phi, theta = 2 * unit - 1
        errors = _scan_affine(-theta, d["y"] - t[0] - phi * jnp.append(0, d["y"][:-1]))
        tails = jnp.log1p((errors * jnp.exp(-t[3])) ** 2 / 4).sum()
        return -2.5 * tails + (1 - T) * t[3] + jacobian

    return dict(T=T, y=rng.standard_t(4, T)), compute_density


def kalman_panel(rng, scale):
    S, T = _scale_size(5e3, scale), 200

    def compute_density(t, d):
        q, r = _split_point(jnp.exp(t), 2, S)

        def update_state(state, y):
            level, trend, a, b, c = state
            level, trend = level + trend, 0.9 * trend
            a, b, c = a + 2 * b + c + q[0], 0.9 * (b + c), 0.81 * c + q[1]
            v, error = a + r, y - level
            means = level + a / v * error, trend + b / v * error
            state = *means, a - a * a / v, b - a * b / v, c - b * b / v
            return state, error**2 / v + jnp.log(v)

        start = tuple(jnp.full(S, x) for x in (0.0, 0.0, 1.0, 0.0, 1.0))
        return -0.5 * jax.lax.scan(update_state, start, d["y"].T, unroll=8)[1].sum() + t.sum()

    return dict(S=S, T=T, y=rng.normal(size=(S, T)).cumsum(1)), compute_density


def reporting_delay(rng, scale):
    T, L = _scale_size(1e5, scale), 30

    def compute_density(t, d):
        log_infections, logits = _split_point(t, T + L - 1, L)
        infections, delay = jnp.exp(log_infections), jax.nn.softmax(logits)
        rates = sum(infections[lag : lag + T] * delay[lag] for lag in range(L))
        prior = _score_normal(jnp.diff(log_infections), 0.5)
        return (d["cases"] * jnp.log(rates) - rates).sum() + prior

    return dict(T=T, L=L, cases=rng.poisson(2, T)), compute_density


def exposure(rng, scale):
    N = _scale_size(4e3, scale**0.5)

    def compute_density(t, d):
        distances = sum((c[:, None] - c) ** 2 for c in d["site"].T)
        mu = (t[:N] * jnp.exp(-distances * jnp.exp(-t[N]))).sum(1)
        return _score_normal(d["y"] - mu) + _score_normal(t[:N]) + t[N]

    return dict(N=N, site=rng.uniform(0, 20, (N, 2)), y=rng.normal(size=N)), compute_density


def varying_covariance(rng, scale):
    N, K = _scale_size(5e5, scale), 4

    def compute_density(t, d):
        """Write out the Cholesky factor of each row."""
        B, u = _split_point(t, 3 * K, 3)
        variances, y = jnp.exp(B.reshape(K, 3).T @ d["x"].T) + u[:, None] ** 2, d["y"].T
        L, white = {}, []
        for i in range(3):
            for j in range(i):
                L[i, j] = (u[i] * u[j] - sum(L[i, k] * L[j, k] for k in range(j))) / L[j, j]
            L[i, i] = jnp.sqrt(variances[i] - sum(L[i, k] ** 2 for k in range(i)))
            white.append((y[i] - sum(L[i, k] * white[k] for k in range(i))) / L[i, i])
        return sum(map(_score_normal, white)) - jnp.log(L[0, 0] * L[1, 1] * L[2, 2]).sum()

    return dict(N=N, K=K, y=rng.normal(size=(N, 3)), x=rng.normal(size=(N, K))), compute_density


def tensor_counts(rng, scale):
    N, I, R = _scale_size(1e6, scale), _scale_size(5e3, scale), 8

    def compute_density(t, d):
        A, B, C = t.reshape(3, R, I).transpose(0, 2, 1)
        eta = (A[d["a"] - 1] * B[d["b"] - 1] * C[d["c"] - 1]).sum(1)
        return (d["y"] * eta - jnp.exp(eta)).sum() + _score_normal(t)

    indices = {name: rng.integers(1, I + 1, N) for name in "abc"}
    return dict(N=N, I=I, R=R, **indices, y=rng.poisson(1, N)), compute_density


FIRST_SET = (volatility, long_hmm, cox, latent_space, abundance, ratings, factors, sparse_counts)
SECOND_SET = (garch, smoothing, forward_algorithm, hawkes, seemingly_unrelated, learning)
THIRD_SET = (arma, kalman_panel, reporting_delay, exposure, varying_covariance, tensor_counts)
SETS = {"first": FIRST_SET, "second": SECOND_SET, "third": THIRD_SET}
MODELS = {f.__name__: f for models in SETS.values() for f in models}
