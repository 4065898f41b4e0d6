"""How many actors to run, and of what size, from what the cluster has."""

import warnings
from typing import Any, NamedTuple

from .. import cluster
from ..cpu_settings import CPU_RUNTIME_ENV
from .engine import Engine
from .spec import ModelSpec

GPU_CALL_BYTES = 12 << 20  # about 4M tokens: long enough to hide scheduling, short enough to lose
_CORE_CALL_BYTES = 192 << 10
_CORES_AN_ACTOR = 8  # matrix products stop gaining from more
_ACTORS_A_GPU = 2  # host work holds the interpreter's lock, and in one process it would leave the GPU waiting
_SMALL_ACTORS_A_GPU = 6


class Fleet(NamedTuple):
    actors: int  # at most
    threads: int  # for torch, in each
    per_gpu: int  # 0 on CPUs
    call_bytes: int

    @property
    def calls(self) -> int:
        """Calls that an actor works on at once: while one has the GPU, the other reads or writes."""
        return 2 if self.per_gpu else 1

    def map(
        self,
        dataset: Any,
        actor: type,
        arguments: tuple[Any, ...],
        tasks: int = 0,
        careful: bool = False,
        **options: Any,
    ) -> Any:
        """`map_batches` on these actors. A `careful` actor holds one task at a time, so a crash has one cause."""
        from ray.data import ActorPoolStrategy

        size, calls = min(self.actors, tasks or self.actors), 1 if careful else self.calls
        pool = ActorPoolStrategy(
            size=size,  # work begins with the first; the autoscaler sees the rest waiting, and they join as they can
            max_concurrent_calls_per_actor=calls,
            max_tasks_in_flight_per_actor=1 if careful else calls + 1,
            enable_true_multi_threading=calls > 1,
        )
        share = int(1e4 / self.per_gpu) / 1e4 if self.per_gpu else 0
        own = {"num_cpus": 0} if self.per_gpu else {"num_cpus": self.threads, "runtime_env": CPU_RUNTIME_ENV}
        options = {"num_gpus": share} | own | options
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # nothing else bounds the retries
            return dataset.map_batches(
                actor,
                fn_constructor_args=arguments,
                compute=pool,
                batch_format="pyarrow",
                max_restarts=4,  # then Ray Data replaces the actor, and gives up if replacements die as they start
                max_task_retries=1 if careful else 2,
                **options,
            )


def choose_fleet(spec: ModelSpec, engine: Engine) -> Fleet:
    """GPUs if any are asked for or there, and CPUs otherwise. Waits for the fewest that will do."""
    have = cluster.resources()
    fewest, most = spec.gpus or (min(1, have.gpus), have.gpus)
    if not most:
        if not have.cpus:
            cluster.require(1, cpus=1, wait=spec.wait)
        cores = [int(node.get("CPU", 0)) for node in _nodes() if node.get("CPU", 0) >= 1]
        threads = min(cores) // -(-min(cores) // _CORES_AN_ACTOR)
        cluster.require(1, cpus=threads, wait=spec.wait)
        return Fleet(sum(count // threads for count in cores), threads, 0, _CORE_CALL_BYTES * threads)

    cluster.require(max(fewest, 1), gpus=1, wait=spec.wait)
    if cluster.is_embedded():
        most = min(most, have.gpus)
    cores_a_gpu = min(node.get("CPU", 0) / node["GPU"] for node in _nodes() if node.get("GPU"))
    automatic = max(1, min(_SMALL_ACTORS_A_GPU if engine.is_small else _ACTORS_A_GPU, int(0.75 * cores_a_gpu)))
    per_gpu = spec.actors_per_gpu or automatic
    return Fleet(most * per_gpu, 1, per_gpu, GPU_CALL_BYTES)


def _nodes() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
