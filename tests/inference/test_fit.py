"""`Fit` on incomplete, duplicated and re-saved files, and its copies."""

import copy
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import stanopencl
from stanopencl import Fit
from stanopencl.inference.output.writer import CsvFile, format_rows
from stanopencl.runtime.errors import DataError
from tests.inference.csv_files import write_chains


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("length", range(1, 13))
def test_truncated_last_row_is_omitted_and_reported(length, tmp_path, capsys):
    fit = Fit(write_file(tmp_path / "a.csv", "lp__,a,b\n-1,2,3\n" + "-4,5,6.5e-10"[:length]))
    assert fit.draws().tolist() == [[[-1, 2, 3]]] and fit.stan_variable("a").tolist() == [2]
    assert capsys.readouterr().err.count("(line 3) is omitted") == 1


@pytest.mark.parametrize("row", ["-4,5\n", "-4,5,\n", "-4,5,6e-\n"])
def test_truncated_row_is_omitted_after_an_editor_ends_the_line(row, tmp_path):
    fit = Fit(write_file(tmp_path / "a.csv", f"lp__,a,b\n-1,2,3\n{row}"))
    assert fit.stan_variable("a").tolist() == [2]


@pytest.mark.parametrize("row", ["-4,5", "-4,5,6,7", "-4,five,6"])
def test_damaged_inner_row_is_an_error(row, tmp_path):
    fit = Fit(write_file(tmp_path / "a.csv", f"# id = 1\nlp__,a,b\n-1,2,3\n{row}\n-1,2,3\n"))
    with pytest.raises(DataError, match="damaged at line 4"):
        fit.stan_variable("a")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# id = 7\r\nlp__,a\r\n-1,2\r\n\r\n",
        '# id = 7,\n"lp__","a"\n"# 1, 2",\n"-1","2"\n,\n',
        "# id = 7 (Default)\nlp__, a\n-1, 2\n  \n# Elapsed",
    ],
)
def test_resaved_file_is_read(text, tmp_path, capsys):
    fit = Fit(str(write_file(tmp_path / "a.csv", text)))
    assert fit.chain_ids == [7] and fit.stan_variable("a").tolist() == [2]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("unstarted", ["", "# id = 3\n", "# id = 3\nlp__,accept_st"])
def test_unequal_chains_lose_no_draw_silently(unstarted, tmp_path, capsys):
    paths = write_chains(tmp_path, ["a"], [[1, 2, 3], [4, 5]])
    fit = Fit([*paths, write_file(tmp_path / "chain_3.csv", unstarted)])
    assert fit.stan_variable("a").tolist() == [1, 2, 3, 4, 5] and not capsys.readouterr().err
    assert fit.draws()[..., -1].tolist() == [[1, 4], [2, 5]]
    assert "(3, 2, 0 draws)" in capsys.readouterr().err


@pytest.mark.parametrize("value", [-0.0, np.inf, np.nan, 5e-324, 2.0**53 + 2, 1e19, 0.1 + 0.2])
def test_numbers_are_read_exactly(value, tmp_path):
    rows = np.array([[value, 1 / 3], [7, value]])
    fit = Fit(write_file(tmp_path / "a.csv", f"a,b\n{format_rows(rows).decode()}"))
    assert fit.draws().tobytes() == rows.tobytes()


def test_duplicate_chains_are_detected(tmp_path, capsys):
    def write_pair(first, second):
        files = {"a.csv": first, "b.csv": second}
        return [write_file(tmp_path / name, f"{text}x\n1\n") for name, text in files.items()]

    for comments in ("# id = 2\n", "# id = 2\n# seed = 5\n"):
        with pytest.raises(DataError, match="duplicate chain id 2"):
            Fit(write_pair(comments, comments))
    with pytest.raises(DataError, match="not independent"):
        Fit(write_pair("", "")[:1] * 2)
    for comments in ("", "# id = 1\n# num_chains = 2\n# seed = 5\n"):
        assert Fit(write_pair(comments, comments)).chain_ids == [1, 2]
    assert not capsys.readouterr().err
    assert Fit(write_pair("# id = 1\n# seed = 5\n", "# id = 1\n# seed = 6\n")).chain_ids == [1, 2]
    assert "duplicate chain ids [1, 1]" in capsys.readouterr().err


@pytest.mark.parametrize("algorithm", ["fixed_param", "hmc (Default)"])
def test_fixed_param_has_no_warmup_rows(algorithm, tmp_path):
    comments = f"# num_warmup = 1000\n# save_warmup = true\n# thin = 1\n# algorithm = {algorithm}\n"
    fit = Fit(write_file(tmp_path / "a.csv", f"{comments}lp__,accept_stat__,k\n0,0,4\n0,0,5\n"))
    assert fit.stan_variable("k").tolist() == [4, 5]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_outlives_the_files(duplicate, tmp_path):
    paths = [write_file(tmp_path / f"{n}/out.csv", f"# id = {n}\nx\n{n}\n") for n in (1, 2)]
    fit = duplicate(Fit(paths))
    for path in paths:
        shutil.rmtree(path.parent)
    assert Fit(fit.csv_files).stan_variable("x").tolist() == [1, 2]
    with pytest.raises(FileExistsError):
        fit.save_csvfiles(tmp_path)
    assert fit.stan_variable("x").tolist() == [1, 2]


def test_result_from_a_process_pool_keeps_its_files(stan_file, tmp_path):
    program = stan_file(
        "parameters { real x; } model { x ~ std_normal(); }"
        "generated quantities { real twice = 2 * x; }"
    )
    options = {"seed": 1, "chains": 2, "iter_warmup": 20, "iter_sampling": 5}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        fit = pool.submit(stanopencl.sample, program, **options).result()
        generated = pool.submit(stanopencl.generate_quantities, program, None, fit).result()
    fit = pickle.loads(pickle.dumps(fit))
    fit.save_csvfiles(tmp_path / "saved")
    assert len(list(tmp_path.glob("saved/*"))) == 2 * 3 and fit.draws().shape == (5, 2, 9)
    np.testing.assert_array_equal(generated.stan_variable("twice"), 2 * fit.stan_variable("x"))


def test_text_cannot_end_its_comment(tmp_path):
    CsvFile(tmp_path / "a.csv", "m.stan", {"device": "GPU\n1\r# id = 9"}, ["x"]).write_rows(
        np.ones((1, 1))
    )
    fit = Fit(tmp_path / "a.csv")
    assert fit.settings["device"] == r"GPU\n1\r# id = 9" and fit.draws().tolist() == [[[1]]]
