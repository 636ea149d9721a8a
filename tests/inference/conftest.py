import pytest

from tests.inference.sampler import SCHEDULES, force_schedule


@pytest.fixture
def stan_file(tmp_path):
    def write_program(text, name="model.stan"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_program


@pytest.fixture(params=SCHEDULES)
def sampler_schedule(request):
    with force_schedule(request.param):
        yield
