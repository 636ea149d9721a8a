"""Random recurrences, panels, all-pairs nests, shared matrices and marginalizations."""


class StructureGenerator:
    """Writes one statement. `generator` supplies the random numbers, names and expressions."""

    def __init__(self, generator, scope):
        self.generator, self.random, self.scope = generator, generator.random, scope

    def generate_structure(self):
        methods = (
            self.generate_array_recurrence,
            self.generate_scalar_recurrence,
            self.generate_markov_chain,
            self.generate_panel,
            self.generate_padded_panel,
            self.generate_kalman_panel,
            self.generate_renewal_panel,
            self.generate_large_steps,
            self.generate_pairs,
            self.generate_shared_matrix,
            self.generate_marginalization,
        )
        return f"\n{{ {self.random.choice(methods)()} }}"

    def generate_term(self, *indices):
        """Return a bounded real that may use `indices`, each with the size that bounds it."""
        scope = self.scope.enter_block(10**6, indices=indices, in_loop=True)
        return f"tanh({self.generator.generate_real(scope, 1)})"

    def generate_coefficient(self, t):
        term = self.generate_term((t, "N"))
        options = ("0", "1", f"0.9 * {term}", "tanh(a)", f"({t} % 2 ? 1.5 : -0.6)", f"(c[{t}] > 1)")
        return self.random.choice(options)

    def generate_array_recurrence(self):
        term, coefficient = self.generate_term(("t", "N")), self.generate_coefficient("t")
        loop = self.random.choice(
            [
                f"for (t in 2:N) v[t] += {coefficient} * (v[t - 1] - a);",
                f"for (t in 3:N) v[t] = 0.5 * {term} * v[t - 1] - 0.4 * v[t - 2] + v[t];",
                f"for (s in 1:N - 1) {{ int t = N - s; v[t] += {coefficient} * v[t + 1]; }}",
                f"for (t in 1:N) if (t > 1 && c[t] > 1) v[t] = {coefficient} * v[t - 1] + {term};",
                "for (t in 1:N) for (k in 1:min(t - 1, 2)) v[t] += 0.4 * u[k] * v[t - k];",
                f"for (t in 2:N) v[t] = sqrt(b + square({term}) + 0.8 * square(v[t - 1]));",
                f"for (t in 2:N) v[t] = sin(v[t - 1]) * 0.7 + {term};",
            ]
        )
        start = self.random.choice(["", "v[1] *= b; v += a;", "v[N] = exp(v[N]); v .*= y;"])
        return f"vector[N] v = x; {start} {loop} target += 0.01 * dot_product(v, y);"

    def generate_scalar_steps(self, *indices):
        """Return updates of `p` and `r`, and their uses, in a random order."""
        first, second = (self.generate_term(*indices) for _ in range(2))
        coefficient = self.generate_coefficient("t")
        steps = [
            self.random.choice(
                [
                    f"p = {coefficient} * p + {first};",
                    f"p = log_sum_exp(p + 0.1 * {first}, {second});",
                    f"p = fmax(p + {first} - 0.1, {second} + y[t]);",
                    f"if (y[t] > 0) p += 0.3 * ({first} - p); else p *= 0.9;",
                    f"p = 0.5 * p - 0.2 * r + {first};",
                ]
            ),
            self.random.choice(
                [
                    f"r = 0.6 * r + {second};",
                    "r = 0.5 * r + 0.1 * p;",
                    "r = 0.7 * r + sin(p);",
                    "r = p;",
                ]
            ),
            "target += 0.01 * y[t] * p;",
            "target += -0.001 * square(r - x[t]);",
        ]
        return " ".join(self.random.sample(steps, len(steps)))

    def generate_scalar_recurrence(self):
        steps = self.generate_scalar_steps(("t", "N"))
        return f"real p = a; real r = 0; for (t in 1:N) {{ {steps} }} target += 0.1 * (p - r);"

    def generate_panel(self):
        steps = self.generate_scalar_steps(("s", "K"), ("t", "N"))
        series = f"real p = u[s]; real r = 0; for (t in 1:N) {{ {steps} }} target += 0.1 * p;"
        return f"for (s in 1:{self.random.choice(['K', 'min(K, 7)'])}) {{ {series} }}"

    def generate_padded_panel(self):
        """Each series is a column of `X`, with a length from the data."""
        rate = f"0.5 * inv_logit({self.generate_term(('s', 'K'))})"
        step = self.random.choice(
            [
                f"int k = 1 + (y[t] > 0); value[k] += {rate} * (X[t, s] - value[k]);",
                f"value = {rate} * reverse(value) + X[t, s];",
                f"v[t] = {rate} * v[t - 1] + X[t, s]; value[1] = v[t];",
                "value = tanh(value * u[s] + X[t, s]);",
            ]
        )
        length = self.random.choice(["N + 1 - q[s]", "N %/% q[s]", "q[s] - 1"])
        return f"""for (s in 1:K) {{
              vector[2] value = [a, u[s]]';
              vector[N] v; v[1] = b;
              for (t in 2:{length}) {{ {step} target += 0.01 * y[t] * log_sum_exp(value); }}
              target += 0.1 * value[2];
            }}"""

    def generate_kalman_panel(self):
        term = self.generate_term(("s", "K"))
        return f"""for (s in 1:min(K, 5)) {{
              matrix[2, 2] A = [[0.8 * {term}, 0.2], [0.1 * tanh(a), 0.5]];
              matrix[2, 2] P = identity_matrix(2);
              vector[2] state = [u[s], a]';
              for (t in 1:N) {{
                state = A * state;
                P = add_diag(A * P * A', b);
                real variance = P[1, 1] + 1;
                vector[2] gain = P[, 1] / variance;
                target += 0.01 * normal_lpdf(X[t, s] | state[1], sqrt(variance));
                state += gain * (X[t, s] - state[1]);
                P -= gain * gain' * variance;
              }}
            }}"""

    def generate_renewal_panel(self):
        first, second = (
            self.random.choice(["1", "max(1, t - 3)", "max(1, t - K)", "t - 1"]) for _ in range(2)
        )
        growth = self.random.choice(["tanh(total)", "0.5 * total", "tanh(u[s]) * total"])
        return f"""for (s in 1:min(K, 2)) {{
              vector[N] v; v[1] = u[s];
              for (t in 2:N) {{
                real total = 0;
                for (j in {first}:t - 1) total += v[j] * y[t - j] / (t - j);
                v[t] = 0.2 * {growth} + {self.generate_term(("s", "K"), ("t", "N"))};
              }}
              for (t in 2:N) {{
                real total = 0;
                for (j in {second}:t - 1) total += v[j] * x[t - j];
                target += -0.001 * square(total - X[t, s]);
              }}
            }}"""

    def generate_large_steps(self):
        steps = self.random.sample(
            [
                "v = tanh(X * (X' * v) / N + x);",
                "for (n in 2:N) v[n] += 0.3 * v[n - 1];",
                "if (t != 2) v = sin(v[perm]) * (1 + mean(v));",
                "if (v[1] > 0) target += 0.01 * normal_lpdf(y | v, 1 + b);",
                "for (k in 1:min(K, 2)) v = tanh(v + u[k] * max(v));",
            ],
            2,
        )
        update = "for (k in 1:K) v[n] += 0.1 * sin(X[n, k] * u[k] + e[t] * last[n]);"
        return f"""vector[N] v = x;
            for (t in 1:min(J, 3)) {{
              {steps[0]} vector[N] last = v; for (n in 1:N) {update} {steps[1]}
            }}
            target += 0.01 * dot_product(v, y);"""

    def generate_markov_chain(self):
        absorbing = self.random.choice(["1", "(i <= j)"])
        filters = [
            "target += hmm_marginal(E, G, [0.5, 0.25, 0.25]');",
            """vector[3] f = exp(E[, 1]);
            for (t in 2:N) {
              f = (G' * f) .* exp(E[, t]); real total = sum(f); f /= total; target += log(total);
            }""",
            """vector[3] f = E[, 1];
            for (t in 2:N) {
              vector[3] last = f;
              for (j in 1:3) f[j] = log_sum_exp(last + 3 * G[, j]) + E[j, t];
            }
            target += log_sum_exp(f);""",
        ]
        return f"""matrix[3, 3] G; matrix[3, N] E;
            for (i in 1:3) {{
              for (j in 1:3) G[i, j] = {absorbing} * exp(m[i, 1] * j);
              G[i] /= sum(G[i]);
              for (t in 1:N) E[i, t] = -square(i * {self.generate_term(("t", "N"))} - e[i]);
            }}
            {self.random.choice(filters)}"""

    def generate_pairs(self):
        bounds = self.random.choice(["1:i - 1", "i + 1:N", "1:N", "i:N", "1:N + 1 - i"])
        other = self.random.choice(["j", "j", "N + 1 - j"])
        term = f"1e-4 * sin(x[i] - b * x[{other}] + y[j])"
        guard = self.random.choice(["", "", "if (i != j)", "if (x[j] > y[i])"])
        body = self.random.choice(
            [
                f"for (j in {bounds}) {guard} target += {term};",
                f"real p = 1; for (j in {bounds}) {guard} p += {term}; target += log(p);",
                f"real p = exp(x[i]); if (y[i] > 0) for (j in {bounds}) target += p * {term};",
            ]
        )
        return f"for (i in 1:N) {{ {body} }}"

    def generate_shared_matrix(self):
        location = self.random.choice(["u", "u * x[n]", "m' * (m * X[n]') * 0.01"])
        statement = self.random.choice(
            [
                f"target += 0.01 * multi_normal_lpdf(X[n]' | {location}, S);",
                f"target += -0.01 * dot_self(mdivide_left_tri_low(S, X[n]' - {location}));",
                f"target += 0.01 * sum(tanh(S * (X[n]' + {location})));",
                f"if (y[n] > 0.9) X[n]' ~ multi_normal({location}, S);",
            ]
        )
        rows = self.random.choice(["N", "N", "N - 7"])
        return f"matrix[K, K] S = add_diag(0.1 * u * u', 1 + b); for (n in 1:{rows}) {statement}"

    def generate_marginalization(self):
        term = self.generate_term(("n", "N"))
        return f"""for (n in 1:N) {{
              int first = {self.random.choice(["c[n]", "max(c[max(n - 2, 1):n])", "1"])};
              vector[K + 3 - first] lp;
              for (k in first:K + 2)
                lp[k - first + 1] = poisson_log_lpmf(k | {term})
                                    + binomial_logit_lpmf(first | k, u);
              target += 0.01 * log_sum_exp(lp);
            }}"""
