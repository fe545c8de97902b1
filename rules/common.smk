# What every stage's rules share.

import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from warploci.device.costs import Cost
from warploci.digest import code_digest
from warploci.errors import InputError, WarplociError
from warploci.formats.column_stamps import column_stamp
from warploci.formats.config import check_config
from warploci.plan import Plan


@contextmanager
def plain_errors():
    """End with the message alone when input is bad."""
    try:
        yield
    except WarplociError as error:
        sys.exit(f"ERROR: {error}")


CONFIG_FILE = ", ".join(map(str, dict.fromkeys(workflow.configfiles))) or "The config"

with plain_errors():
    settings = check_config(
        config,
        Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parent
        / "workflow/schemas/config.schema.yaml",
        CONFIG_FILE,
    )

# A workflow that imports this one may move its folders. Snakemake then moves all paths but those in params.
placed = workflow.modifier.modify_path
PLAN = Plan(settings, placed("results"))
# Rules hand this over as a resource, not a param: it does not change results, so it should not rerun jobs.
DEVICE = settings["device"]
CPU_ENV = "../envs/cpu.yaml"
DEVICE_ENV = "../envs/gpu.yaml" if PLAN.may_use_gpu else CPU_ENV

CALLS = "results/variants/cohort.vcf.gz"
COHORT = "results/genotypes/prepared/cohort.parquet"
GRM_PREFIX = "results/genotypes/grm"
GRM = multiext(GRM_PREFIX, ".grm.bin", ".grm.N.bin", ".grm.id")
TARGETS = []


def growing(base, per_input_mb=0):
    """A memory or time request that grows with the input, and doubles with each attempt."""
    return lambda wildcards, input, attempt: int((base + per_input_mb * input.size_mb) * 2 ** (attempt - 1))


def cost_of(method, *arguments):
    """A job's cost by a method of the plan, found anew once its inputs are there. Wildcards fill in text."""

    def cost(wildcards):
        with plain_errors(), suppress(FileNotFoundError):
            return method(
                *(each.format_map(wildcards) if isinstance(each, str) else each for each in arguments)
            )
        return Cost()

    return cost


def threads_for(cost):
    return lambda wildcards: cost(wildcards).threads


def resources_for(cost, names=("gpu", "mem_mb", "runtime")):
    """On a cluster, a job may use a card only if it asked for one."""

    def resource(name):
        return lambda wildcards, threads, attempt: PLAN.request(cost(wildcards), threads, attempt)[name]

    def device(wildcards):
        is_free = DEVICE == "auto" and not (workflow.non_local_exec or workflow.remote_exec)
        return DEVICE if is_free or PLAN.asks_for_gpu(cost(wildcards)) else "cpu"

    return {"device": device} | {name: resource(name) for name in names}


def require(section, place):
    """The part of the config at `place` builds on another section."""
    if section not in settings:
        with plain_errors():
            raise InputError(CONFIG_FILE, f"this needs a `{section}` section", "Add one.", place)


def phenotype_inputs(mentions, every=False, key="columns"):
    """The tables, as inputs that rerun a job only when a column that it mentions has changed."""
    paths = PLAN.phenotype_files()
    with plain_errors():
        stamp = column_stamp(paths, settings["phenotypes"].get("id"), mentions, every)
    return {"phenotypes": ancient(paths), key: local(stamp)}


def check_for_gpu():
    """Jobs check too, but only after all that comes before them. Elsewhere they may have a card, or CuPy, that we lack."""
    if DEVICE == "gpu" and not workflow.non_local_exec and not workflow.deployment_settings.deployment_method:
        from warploci.device.select import require_card

        with plain_errors():
            require_card()


onstart:
    check_for_gpu()
