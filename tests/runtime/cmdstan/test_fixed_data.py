"""Every block reads the same random transformed data, wherever it runs."""

import pickle

import numpy as np
import pytest

from stanopencl.cli.main import main
from stanopencl.frontend.checker import check_program
from stanopencl.frontend.parser import parse_text
from stanopencl.host.fixed_data import fix_transformed_data
from stanopencl.loader import load_text
from stanopencl.runtime.errors import Rejection

PROGRAM = """\
functions { real draw_rng() { return normal_rng(0, 10); } }
data { int N; }  // transformed data {
transformed data { /* } */
  int K = 1 + poisson_rng(4);
  real shift = draw_rng();
  matrix[K, N] M;
  vector[0] nothing;
  complex z = to_complex(draw_rng(), 1);
  array[2] tuple(real, array[3] tuple(int, vector[N])) nested;
  for (k in 1:K) for (n in 1:N) M[k, n] = draw_rng();
  for (i in 1:2) {
    nested[i].1 = draw_rng();
    for (j in 1:3) nested[i].2[j] = (poisson_rng(50), rep_vector(draw_rng(), N));
  }
  if (N < 0) reject("}");
}
parameters { vector[6] x; }
model { target += [K, shift, M[K, 1], get_real(z), nested[2].2[3].1, nested[2].2[1].2[N]] * x; }
generated quantities {
  row_vector[6] slope = [K, shift, M[K, 1], get_real(z), nested[2].2[3].1, nested[2].2[1].2[N]];
  complex on_cmdstan = z;
  if (x[1] > 5) reject("too large");
}
"""


def assert_blocks_agree(model):
    point = np.zeros(6)
    values = model.param_constrain(point, include_gq=True, rng=model.new_rng(1))
    np.testing.assert_array_equal(values[6:12], model.log_density_gradient(point)[1])


@pytest.mark.slow
def test_quantities_on_cmdstan_read_the_same_values(capsys):
    with load_text(PROGRAM, {"N": 2}, backend="opencl", seed=3) as model:
        assert "run on CmdStan" in capsys.readouterr().err
        before_first_use = pickle.dumps(model)
        assert_blocks_agree(model)
        for pickled in (before_first_use, pickle.dumps(model)):
            with pickle.loads(pickled) as copy:
                assert_blocks_agree(copy)
        with pytest.raises(Rejection, match=r"too large.*line 22,"):
            model.param_constrain(np.full(6, 9.0), include_gq=True, rng=model.new_rng(1))


@pytest.mark.slow
def test_check_compares_with_the_same_values(tmp_path, capsys):
    (path := tmp_path / "model.stan").write_text(PROGRAM)
    (data := tmp_path / "data.json").write_text('{"N": 3}')
    assert main(["check", str(path), "--data", str(data)]) == 0, capsys.readouterr()


def test_program_with_no_data_block_gets_one():
    text = "transformed data {\n real a = std_normal_rng();\n}\nparameters { real x; }"
    rewritten = parse_text(fix_transformed_data(check_program(parse_text(text))).text)
    assert rewritten.data[-1].name == "a" and not rewritten.transformed_data
    assert rewritten.parameters[0].position.line == 4
