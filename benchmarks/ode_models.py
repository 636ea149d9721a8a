"""Data and diffrax peers for benchmarks/odes: MODELS[name](rng, scale) gives (data, density).

A density takes Stan's unconstrained vector and the data's arrays, and equals Stan's up to a
constant. Only a density needs JAX and diffrax.
"""

from contextlib import suppress

import numpy as np

with suppress(ImportError):
    import jax

    jax.config.update("jax_enable_x64", True)
    jnp = jax.numpy

    import diffrax
    import optimistix


def _split_point(t, *sizes):
    return jnp.split(t, np.cumsum(sizes)[:-1])


def _score_normal(x, sd=1.0):
    return -0.5 * ((x / sd) ** 2).sum()


def _solve_system(flow, solver, start, times, arguments, tolerances, **options):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(flow),
        solver,
        0,
        times[-1],
        None,
        start,
        arguments,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(*tolerances),
        adjoint=diffrax.ForwardMode(),
        throw=False,
        **options,
    ).ys


def _attach_sensitivities(values, sensitivities, rates):
    return values + (sensitivities * (rates - jax.lax.stop_gradient(rates))[:, None, None]).sum(3)


def population_pk(rng, scale):
    S, times = max(3, round(2e3 * scale)), np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24.0])

    def compute_flow(_, a, p):
        c = a[1] / p[1]
        exchange = p[4] * (c - a[2] / p[5])
        return jnp.array([-p[0] * a[0], p[0] * a[0] - p[2] * c / (p[3] + c) - exchange, exchange])

    def compute_density(t, d):
        def solve_subject(start, rates):
            tolerances = 1e-6, 1e-6
            values = _solve_system(
                compute_flow, diffrax.Tsit5(), start, d["times"], rates, tolerances, max_steps=1024
            )
            return values, values

        mu, omega, z, s = _split_point(t, 6, 6, 6 * S, 1)
        p = jnp.array([1, 5, 4, 2, 2, 10]) * jnp.exp(mu + jnp.exp(omega) * z.reshape(S, 6))
        sensitivities, values = jax.vmap(jax.jacfwd(solve_subject, 1, has_aux=True))(
            d["dose"][:, None] * jnp.eye(3)[0], jax.lax.stop_gradient(p)
        )
        a = _attach_sensitivities(values, sensitivities, p)
        fit = _score_normal(jnp.log(d["y"] * p[:, 1:2] / a[..., 1]), jnp.exp(s))
        return fit + (1 - d["y"].size) * s[0] + _score_normal(z) + omega.sum()

    dose, y = rng.uniform(50, 150, S), rng.lognormal(1, 0.5, (S, 10))
    return dict(S=S, T=10, times=times, dose=dose, y=y), compute_density


def stiff_binding(rng, scale):
    S, times = max(3, round(1e3 * scale)), np.array([0.1, 0.5, 1, 2, 4, 8, 14, 21.0])

    def compute_flow(x, k):
        bound = k[0] * x[0] * x[1] - k[1] * x[2]
        return jnp.array([-k[2] * x[0] - bound, k[3] * (1 - x[1]) - bound, bound - k[4] * x[2]])

    def compute_coupled_flow(_, rows, k):
        """Differentiating through Kvaerno5 gives NaN, so the sensitivities are further states."""

        def differentiate_flow(row, direction):
            return jax.jvp(compute_flow, (rows[0], k), (row, direction))[1]

        rates = jax.vmap(differentiate_flow)(rows[1:], jnp.eye(5))
        return jnp.concatenate([compute_flow(rows[0], k)[None], rates])

    def compute_density(t, d):
        def solve_subject(dose, k):
            # The default root finder stalls at these tolerances.
            solver = diffrax.Kvaerno5(root_finder=optimistix.Chord(1e-8, 1e-10))
            start = jnp.zeros((6, 3)).at[0].set(jnp.array([dose, 1, 0]))
            return _solve_system(
                compute_coupled_flow, solver, start, d["times"], k, (1e-7, 1e-9), max_steps=4096
            )

        mu, z, s = _split_point(t, 5, 5 * S, 1)
        k = jnp.array([500, 20, 0.05, 0.3, 0.1]) * jnp.exp(mu + 0.3 * z.reshape(S, 5))
        rows = jax.vmap(solve_subject)(d["dose"], jax.lax.stop_gradient(k))
        x = _attach_sensitivities(rows[:, :, 0], rows[:, :, 1:].swapaxes(2, 3), k)
        fit = _score_normal(jnp.log(d["y"] / x[..., 0]), jnp.exp(s))
        return fit + (1 - d["y"].size) * s[0] + _score_normal(z)

    dose, y = rng.uniform(5, 20, S), rng.lognormal(1, 0.5, (S, 8))
    return dict(S=S, T=8, times=times, dose=dose, y=y), compute_density


MODELS = {f.__name__: f for f in (population_pk, stiff_binding)}
