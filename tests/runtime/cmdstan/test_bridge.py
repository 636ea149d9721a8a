import itertools
import multiprocessing
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stanopencl.runtime.cmdstan.bridge import CmdStanModel
from stanopencl.runtime.errors import BuildError, DataError, FatalError, Rejection

# One program for every test, since each program costs a C++ build.
PROGRAM = """\
data {
  int<lower=0> N;
  matrix[N, 3] X;
  array[N, 2] int k;
  array[2] tuple(int, vector[2]) t;
  complex z;
  int mode;
}
transformed data {
  real u = uniform_rng(0, 1);
  if (mode == 1) print("é", X, k, t, z);
}
parameters {
  real m;
  real<lower=0> s;
}
transformed parameters {
  real v = s * s;
}
model {
  if (m == 101) reject("no ", m);
  if (m == 102) fatal_error("never");
  if (m == 103) target += X[N + 1, 1];
  if (m == 104) print("m is ", m);
  while (m == 105) target += 0;
  m ~ normal(1, s);
}
generated quantities {
  real g = u;
}
"""
DATA = {
    "N": 2.0,
    "X": np.arange(6).reshape(2, 3),
    "k": ((1, 2), (3, 4)),
    "t": [(1, [0.5, np.inf]), {"1": True, "2": np.array([2, 3])}],
    "z": 1 + 2j,
    "mode": 0,
    "unused": "text",
}


def create_model(seed=1234, **changes):
    return CmdStanModel(PROGRAM, DATA | changes, seed, optimize=False, name='my "model".stan')


@pytest.fixture
def model():
    with create_model() as model:
        yield model


def assert_works(model):
    assert model.log_density([3, 0]) == -2


def test_names_and_counts_match_the_program(model):
    assert model.param_unc_names() == model.param_names() == ["m", "s"]
    assert model.param_names(include_tp=True) == ["m", "s", "v"]
    assert model.param_names(include_gq=True) == ["m", "s", "g"]
    assert model.param_unc_num() == model.param_num() == 2
    assert model.param_num(include_tp=True, include_gq=True) == 4


@pytest.mark.parametrize(("propto", "jacobian"), list(itertools.product([False, True], repeat=2)))
def test_density_and_gradient_match_the_formula(model, propto, jacobian):
    m, log_s = 0.25, 0.5
    z = (m - 1) / np.exp(log_s)
    expected = -z * z / 2 - log_s + jacobian * log_s - (not propto) * np.log(2 * np.pi) / 2
    value, gradient = model.log_density_gradient([m, log_s], propto=propto, jacobian=jacobian)
    assert value == pytest.approx(expected, rel=1e-14)
    assert gradient == pytest.approx([-z / np.exp(log_s), z * z - 1 + jacobian], rel=1e-14)
    assert model.log_density([m, log_s], propto=propto, jacobian=jacobian) == value


def test_transforms_round_trip(model):
    assert model.param_constrain([2, np.log(3)], include_tp=True) == pytest.approx([2, 3, 9])
    assert model.param_unconstrain([2, 3]) == pytest.approx([2, np.log(3)])
    with pytest.raises(Rejection, match="lb_free"):
        model.param_unconstrain([2, -3])


def test_data_arrives_in_order_and_prints_reach_stdout(capsys):
    model = create_model(mode=1)
    model.log_density([104, 0])
    assert capsys.readouterr().out == (
        "é[[0,1,2],[3,4,5]][[1,2],[3,4]][(1,[0.5,inf]),(1,[2,3])](1,2)\nm is 104\n"
    )
    assert_works(model)


def test_empty_arrays_may_be_left_out():
    data = {name: DATA[name] for name in ("t", "z", "mode")} | {"N": 0, "X": np.zeros((0, 3))}
    assert_works(CmdStanModel(PROGRAM, data, optimize=False))


def test_seed_reaches_transformed_data():
    a, b, c = (create_model(seed).param_constrain([0, 0], include_gq=True)[2] for seed in (1, 1, 2))
    assert a == b != c


@pytest.mark.parametrize(
    ("point", "error", "message"),
    [
        ([101, 0], Rejection, """^no 101 \\(in 'my "model".stan', line 21"""),
        ([np.nan, 0], Rejection, "^normal_lpdf: Random variable is -?nan"),
        ([102, 0], FatalError, "^never"),
        ([103, 0], FatalError, "index 3 out of range"),
        ([1], ValueError, r"shape \(1,\); expected \(2,\)"),
    ],
)
def test_errors_leave_the_model_working(model, point, error, message):
    with pytest.raises(error, match=message):
        model.log_density_gradient(point)
    assert_works(model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"N": -1}, "N is -1, but must be greater than or equal to 0"),
        ({"N": 3}, "variable name=X"),
        ({"k": [[1, 2], [3, 4.5]]}, "k[2, 2] is 4.5; expected an int"),
        ({"t": [(1, [0, 0]), (2, [0, None])]}, "t[2].2[2] is null"),
    ],
)
def test_invalid_data_is_rejected(changes, message):
    with pytest.raises(DataError, match=re.escape(message)):
        create_model(**changes)


def test_invalid_program_gets_stancs_message():
    with pytest.raises(BuildError, match="(?s)'bad.stan', line 1.*nowhere"):
        CmdStanModel("model { target += nowhere; }", None, name="bad.stan")


def test_concurrent_calls_return_their_own_results(model):
    with ThreadPoolExecutor(4) as threads:
        values = list(threads.map(lambda m: model.log_density([1 - m, 0]), range(400)))
    assert values == [-m * m / 2 for m in range(400)]


def test_dead_child_is_reported_and_replaced(model):
    model._child._process.kill()
    with pytest.raises(FatalError, match="Stan's process was killed by signal 9"):
        model.log_density([0, 0])
    assert_works(model)


def test_interrupted_call_does_not_answer_the_next(model):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            model.log_density([105, 0])
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert_works(model)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_process_cannot_disturb_its_parent(model):
    def use_in_child():
        with pytest.raises(RuntimeError, match="before a fork"):
            model.log_density([0, 0])
        model.close()

    process = multiprocessing.get_context("fork").Process(target=use_in_child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert_works(model)


def test_closing_or_dropping_a_model_ends_its_process():
    closed, dropped = create_model(), create_model()
    processes = [closed._child._process, dropped._child._process]
    closed.close()
    closed.close()
    del dropped
    assert None not in [process.poll() for process in processes]
    with pytest.raises(RuntimeError, match="closed"):
        closed.log_density([0, 0])
