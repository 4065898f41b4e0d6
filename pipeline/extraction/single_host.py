"""Ray Data without its three helper processes, which serve dashboards, autoscaling and data locality.

An embedded Ray has none of those, and on two cores the helpers' imports take longer than a small job. Ray has no
setting for this, so these are the only places where extraction replaces parts of Ray Data; clusters run it unchanged.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch


class _Absent:
    """Stands in for an actor whose answers nobody waits for."""

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any, **options: Any) -> None:
        return None


@contextmanager
def without_helpers() -> Iterator[None]:
    import ray
    from ray.data._internal.cluster_autoscaler import ClusterAutoscaler
    from ray.data._internal.execution import streaming_executor
    from ray.data._internal.execution.interfaces import ExecutionResources
    from ray.data._internal.execution.operators import actor_pool_map_operator

    everything = ExecutionResources.from_resource_dict(ray.cluster_resources())
    here = ray.get_runtime_context().get_node_id()

    class Fixed(ClusterAutoscaler):
        def try_trigger_scaling(self) -> None:
            """One host does not grow."""

        def on_executor_shutdown(self) -> None:
            """Nothing was requested."""

        def get_total_resources(self) -> ExecutionResources:
            return everything

    with (
        patch.multiple(streaming_executor, _StatsManager=_Absent(), create_cluster_autoscaler=lambda *_, **__: Fixed()),
        patch.multiple(
            actor_pool_map_operator,
            get_or_create_actor_location_tracker=_Absent,
            get_actor_locations=lambda actors: dict.fromkeys(actors, here),
        ),
    ):
        yield
