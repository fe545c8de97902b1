# What is done for a run as a whole: which failures are retried, and its record.

from snakemake.jobs import Job

from warploci.jobs import met_bad_input
from warploci.record import now, write_record

# Neither Snakemake nor its executors look at why a job failed. The scheduler asks this after each failure.
Job.restart_times = property(lambda job: 0 if met_bad_input(job.log) else job.rule.restart_times)

RECORDS = placed("results/runs")
STARTED = now()


def record_run(succeeded):
    """A workflow that imports this one has other jobs too, and perhaps other cohorts."""
    jobs = [job for job in workflow.dag.jobs if job.rule.module_globals is globals()]
    write_record(RECORDS, jobs, settings, STARTED, succeeded)


onsuccess:
    record_run(succeeded=True)


onerror:
    record_run(succeeded=False)
