import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcflow.worker.training.schedule import Settings, learning_rate, shard


@given(examples=st.integers(16, 3000), size=st.integers(1, 16), epoch=st.integers(1, 50))
def test_shards_are_disjoint_equal_and_leave_out_only_a_remainder(examples, size, epoch):
    shards = [shard(examples, 0, epoch, rank, size) for rank in range(size)]
    assert {len(part) for part in shards} == {examples // size}
    assert len(set(np.concatenate(shards))) == examples - examples % size


def test_each_epoch_deals_the_examples_anew():
    assert set(shard(100, 0, 1, 0, 2)) != set(shard(100, 0, 2, 0, 2))


def test_the_rate_scales_with_the_workers_warms_up_and_decays():
    settings = Settings(epochs=10, batch_size=1, learning_rate=0.01, seed=0)
    assert learning_rate(settings, 4, 0.1) == pytest.approx(0.04)
    rates = [learning_rate(settings._replace(decay="cosine"), 4, done) for done in (0.1, 1, 5, 10)]
    assert rates == pytest.approx([0.004, 0.039, 0.02, 0], abs=1e-4)


def test_polynomial_decay_follows_a_linear_warm_up():
    settings = Settings(10, 1, 8.0, 0, rate_per_worker=False, decay="polynomial", warmup_epochs=2)
    rates = [learning_rate(settings, 16, epochs) for epochs in (0.5, 2, 6, 10)]
    assert rates == pytest.approx([2, 8, 2, 1e-4], abs=1e-4)
