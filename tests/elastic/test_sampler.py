import subprocess
import sys

import pytest

from paceline.elastic.sampler import Sampler
from paceline.events.errors import InputError


def batch(sampler: Sampler, step: int, size: int) -> list[int]:
    return [index for rank in range(size) for index in sampler.share(step, rank, size)]


@pytest.mark.parametrize(("samples", "batch_size"), [(1, 1), (2, 5), (16, 4), (17, 4), (255, 32), (1000, 7)])
def test_each_epoch_uses_every_sample_once_whatever_the_sizes(samples: int, batch_size: int) -> None:
    sampler = Sampler(samples, batch_size, epochs=3)
    for epoch in range(3):
        steps = range(epoch * sampler.steps_per_epoch, (epoch + 1) * sampler.steps_per_epoch)
        batches = [batch(sampler, step, size=1 + step % 9) for step in steps]
        assert sorted(index for each in batches for index in each) == list(range(samples))
        assert [set(each) for each in batches] == [set(batch(sampler, step, size=1)) for step in steps]
        assert all(len(each) == batch_size for each in batches[:-1])


def test_the_order_is_well_mixed_and_differs_by_epoch_and_seed() -> None:
    sampler = Sampler(samples=10, batch_size=10, epochs=2000)
    firsts = [sampler.share(step, 0, 1)[0] for step in range(sampler.steps)]
    assert all(150 < firsts.count(index) < 250 for index in range(10))
    assert Sampler(1000, 10, 1, seed=1).share(0, 0, 1) != Sampler(1000, 10, 1, seed=2).share(0, 0, 1)


def test_a_huge_data_set_needs_no_list_of_its_samples() -> None:
    assert len(set(Sampler(10**12, 64, 1).share(10**9, 0, 1))) == 64


def test_a_bad_size_is_named() -> None:
    with pytest.raises(InputError, match="`batch_size` must be a whole number above 0, but is 0"):
        Sampler(10, 0, 1)


def test_without_pytorch_the_error_says_what_to_install() -> None:
    code = "import sys; sys.modules['torch'] = None; from paceline.elastic import Worker"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "paceline.elastic needs PyTorch. Install it, or Paceline's `torch` extra." in done.stderr
