import pytest

from tests.language import generated
from tests.summaries import load_references


@pytest.mark.parametrize("seed", generated.QUICK_SEEDS)
@pytest.mark.sampled(7)
def test_random_program_matches_stan(seed):
    reference = load_references(generated.REFERENCES)[str(seed)]
    assert any(reference[1:])
    assert generated.find_differences(seed, reference) == []
