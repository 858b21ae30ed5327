from types import SimpleNamespace

import pytest
from ray.serve.config import AutoscalingConfig

from deployments.protocol.autoscaling import EXTRA_SEQUENCES, by_sequences
from deployments.protocol.errors import ApiError
from deployments.replica.load import ReplicaLoad


def test_a_full_replica_refuses_many_choices_and_still_takes_one():
    load = ReplicaLoad(100)
    with load.admit(128):
        with pytest.raises(ApiError) as refusal, load.admit(2):
            pass
        with load.admit(1):
            assert (load.requests, load.sequences) == (2, 129)
    assert refusal.value.status == 429 and (load.requests, load.sequences) == (0, 0)


def test_a_replica_that_one_key_has_filled_takes_many_choices_of_another():
    load = ReplicaLoad(100)
    with load.admit(128, tenant_id=1), load.admit(8, tenant_id=2), load.admit(42, tenant_id=2):
        for share in (1, 2):
            with pytest.raises(ApiError), load.admit(2, share):
                pass


@pytest.mark.parametrize(("extra", "replicas"), [(None, 0.5), ({"a": 127, "b": 33}, 3)])
def test_replicas_are_wanted_by_sequences(extra, replicas):
    context = SimpleNamespace(
        current_num_replicas=2,
        total_num_requests=32,
        aggregated_metrics=extra and {EXTRA_SEQUENCES: extra},
        config=AutoscalingConfig(target_ongoing_requests=64),
    )
    assert by_sequences(context) == (replicas, {})
