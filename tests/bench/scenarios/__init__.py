"""Each scenario yields its figures. The first line of its docstring is what `--help` shows."""

from bench.scenarios import burst, footprint, functions, rates, s3_alone, scaling

SCENARIOS = {
    "throughput": rates.throughput,
    "paced": rates.paced,
    "quiet-record": functions.quiet_record,
    "s3-alone": s3_alone.s3_alone,
    "waiting-consumer": functions.waiting_consumer,
    "untuned": functions.untuned,
    "burst": burst.burst,
    "steady-cost": functions.steady_cost,
    "start": footprint.start,
    "idle-memory": footprint.idle_memory,
    "front-memory": footprint.front_memory,
    "function": footprint.function,
    "scaling": scaling.scaling,
}
ANY_BROKER = ("throughput", "paced")
